//! `VERIFY` and `SYNC_SEQUENCES`: what makes a cut-over to a database target safe.
//!
//! A table is read whole on both sides, in any order, into sums of hashes. If those agree, it is
//! done. If not, the rows behind the sums that differ are suspects, and are read in further rounds:
//! the origin, then a wait for the listener to catch up, then the target. A row counts as wrong
//! only if no round saw it change on either side, which a change on its way cannot imitate.

mod digest;
mod origin;
mod suspects;

use std::collections::BTreeMap;

use futures::future::try_join;

use self::digest::{Buckets, Digester};
use self::origin::{Origin, Readers};
use self::suspects::{Side, Suspects};
use crate::catalog::{Catalog, Class, ListenerDefinition};
use crate::cluster::Cluster;
use crate::dispatch::control;
use crate::error::{Code, Error, Result};
use crate::event::TableName;
use crate::listener::Classes;
use crate::listener::database::{Database, Description, Scanned, Session};
use crate::source::{self, Notices};
use crate::sql::{Name, Patterns};
use crate::state::{Health, State};

/// Enough where both sides tell when a row was written.
const ROUNDS: u8 = 2;
/// Where only values tell, a row may have changed and changed back.
const ROUNDS_WITHOUT_VERSIONS: u8 = 6;

/// How one table of the target compares with its origin.
#[derive(Debug, Default)]
pub struct Verdict {
    pub table_name: String,
    pub rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    pub sample_keys: Option<String>,
}

/// Compares the tables that match, or with `None` all that the listener gets.
pub async fn verify(
    cluster: &Cluster,
    classes: &Classes,
    listener: &Name,
    tables: Option<&Patterns>,
    notices: &mut Notices,
) -> Result<Vec<Verdict>> {
    cluster.catch_up().await?;
    let mut target = connect(&cluster.state().catalog(), classes, listener).await?;
    catch_up(cluster, listener).await?;
    for left_out in source::left_out(cluster.state(), listener)? {
        match left_out.was_captured {
            _ if tables.is_some_and(|patterns| !patterns.matches(&left_out.table)) => {}
            true => return Err(left_out.warning.with_code(Code::WRONG_STATE)),
            false => notices.push(left_out.warning),
        }
    }
    let catalog = cluster.state().catalog();
    let mut groups = by_target(&catalog, classes, listener).await?;
    if let Some(patterns) = tables {
        groups.retain(|_, origins| origins.iter().any(|origin| patterns.matches(&origin.schema.table)));
        if groups.is_empty() {
            return Err(Error::new(
                Code::UNDEFINED_TABLE,
                format!("listener {listener} gets no table that matches {patterns}"),
            ));
        }
    }
    let mut comparer =
        Comparer { cluster, listener, target: &mut *target, readers: Readers::new(cluster.state(), &catalog) };
    let mut verdicts = Vec::new();
    for (name, origins) in &groups {
        verdicts.push(comparer.compare(name, origins).await.map_err(|error| error.context(format!("table {name}")))?);
    }
    Ok(verdicts)
}

/// Moves the target's sequences past its rows, and returns how many were moved.
pub async fn sync_sequences(cluster: &Cluster, classes: &Classes, listener: &Name) -> Result<u64> {
    cluster.catch_up().await?;
    let catalog = cluster.state().catalog();
    let mut target = connect(&catalog, classes, listener).await?;
    let mut moved = 0;
    for table in by_target(&catalog, classes, listener).await?.keys() {
        let table = target.name_for(table);
        moved += target.sync_sequences(&table).await.map_err(|error| error.context(format!("table {table}")))?;
    }
    Ok(moved)
}

async fn connect(catalog: &Catalog, classes: &Classes, name: &Name) -> Result<Box<dyn Session>> {
    let listener = catalog.listener(name)?;
    if listener.class() != Class::Database {
        return Err(Error::new(Code::WRONG_OBJECT_TYPE, format!("listener {name} is not a DBSynchronizer")));
    }
    Database::of(&classes.setup(catalog, listener, 0))?.connect().await
}

/// Mappings may send several tables to one.
async fn by_target(catalog: &Catalog, classes: &Classes, listener: &Name) -> Result<BTreeMap<TableName, Vec<Origin>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for origin in Origin::all(catalog, classes, listener).await? {
        groups.entry(origin.mapper.route.table().clone()).or_default().push(origin);
    }
    Ok(groups)
}

/// Waits until the target has all that is committed now, unless that needs somebody to act.
async fn catch_up(cluster: &Cluster, name: &Name) -> Result<()> {
    let catalog = cluster.state().catalog();
    let listener = catalog.listener(name)?;
    let delivered = async {
        for source in catalog.sources_of(name) {
            source::wait_until_captured(cluster, &source.name).await?;
        }
        control::flush(cluster, name).await.map(drop)
    };
    tokio::select! {
        biased;
        outcome = delivered => outcome,
        why = cluster.state().wait_for(|state| standstill(state, listener)) => {
            Err(Error::new(Code::WRONG_STATE, format!("the target cannot be compared while {why}"))
                .with_hint("A change that is still waiting could not be told from a difference."))
        }
    }
}

fn standstill(state: &State, listener: &ListenerDefinition) -> Option<String> {
    let (catalog, queue, name) = (state.catalog(), state.queue_summary(listener.id)?, &listener.name);
    let mut sources = catalog.sources_of(name).map(|source| (source, state.source_progress(source.id)));
    let is_owed_copy = |source| state.wanted_copies(source).iter().any(|copy| copy.listener == listener.id);
    if !catalog.listeners.get(name)?.started
        && (queue.queued > 0 || catalog.sources_of(name).any(|it| is_owed_copy(it.id)))
    {
        return Some(format!("listener {name} is stopped with changes waiting"));
    }
    if let Some(error) = queue.status.last_error.filter(|_| queue.status.health == Health::Blocked && queue.queued > 0)
    {
        return Some(format!("listener {name} is blocked: {}", error.message));
    }
    let (source, _) = sources.find(|(_, progress)| progress.status.health == Health::Blocked)?;
    Some(format!("source {} is blocked", source.name))
}

struct Comparer<'a> {
    cluster: &'a Cluster,
    listener: &'a Name,
    target: &'a mut dyn Session,
    readers: Readers<'a>,
}

impl Comparer<'_> {
    async fn compare(&mut self, name: &TableName, origins: &[Origin]) -> Result<Verdict> {
        let schema = &origins[0].mapper.route.schema;
        let names =
            |origin: &Origin| origin.mapper.route.schema.columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        if origins.iter().any(|origin| names(origin) != names(&origins[0])) {
            return Err(Error::new(Code::NOT_SUPPORTED, "tables with different columns are mapped to it")
                .with_hint("Give them the same COLUMNS, in the same order."));
        }
        let found = self.target.describe(&self.target.name_for(name)).await?;
        let digester = Digester::new(schema, found.as_ref());

        let (mut at_origin, mut at_target) = (Buckets::default(), Buckets::default());
        try_join(
            self.readers.scan(origins, &mut |row, _| at_origin.add(digester.digest(row))),
            scan(self.target, found.as_ref(), origins, &mut |row, _| at_target.add(digester.digest(row))),
        )
        .await?;
        let mut verdict = Verdict::default();
        if at_origin != at_target {
            let suspects = Suspects::new(self.cluster.state().data_dir(), &at_origin, &at_target)?;
            verdict = self.recheck(origins, &digester, suspects).await?;
        }
        self.readers.finish(origins)?;
        Ok(Verdict { table_name: name.to_string(), rows: at_origin.rows(), ..verdict })
    }

    async fn recheck(
        &mut self,
        origins: &[Origin],
        digester: &Digester<'_>,
        mut suspects: Suspects,
    ) -> Result<Verdict> {
        let name = self.target.name_for(origins[0].mapper.route.table());
        loop {
            self.readers.scan(origins, &mut |row, version| suspects.add(Side::Origin, digester, row, version)).await?;
            catch_up(self.cluster, self.listener).await?;
            let found = self.target.describe(&name).await?;
            let mut take = |row: &[u8], version| suspects.add(Side::Target, digester, row, version);
            scan(self.target, found.as_ref(), origins, &mut take).await?;
            let verdict = suspects.end_round().await?;
            let needed = if suspects.have_versions() { ROUNDS } else { ROUNDS_WITHOUT_VERSIONS };
            if verdict.missing + verdict.extra + verdict.different == 0 || suspects.rounds() >= needed {
                return Ok(verdict);
            }
        }
    }
}

/// A table that does not exist has no rows.
async fn scan(
    target: &mut dyn Session,
    found: Option<&Description>,
    origins: &[Origin],
    take: &mut Scanned<'_>,
) -> Result<()> {
    let Some(found) = found else { return Ok(()) };
    target.scan(found, &origins[0].mapper.route.schema, take).await.map_err(|error| error.context("at the target"))
}
