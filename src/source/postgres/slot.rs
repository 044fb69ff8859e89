//! The replication slot, and whether it still continues from where the journal ends.
//!
//! Only journaled positions are ever confirmed, so a slot that is further on has been tampered with.

use tokio_postgres::Client;
use tokio_postgres::types::{PgLsn, Type};

use super::connection::Connection;
use super::cursor::malformed;
use super::marker::{Note, standing};
use super::release::Release;
use super::{replication_remedy, resync_remedy};
use crate::catalog::{Slot, SourceDefinition};
use crate::cluster::Cluster;
use crate::connect::postgres::{Endpoint, quote_literal};
use crate::error::{Code, Error, Result};

const STATE: &str = "
    SELECT (SELECT system_identifier FROM pg_control_system()) || '/' || db.oid, pg_current_wal_flush_lsn(),
           slot_name IS NOT NULL, (plugin = 'pgoutput' AND datoid = db.oid) IS TRUE, (wal_status = 'lost') IS TRUE,
           confirmed_flush_lsn, restart_lsn
    FROM pg_database db LEFT JOIN pg_replication_slots ON slot_name = $1 WHERE datname = current_database()";

/// An earlier run of this source, here or on another member, may not know yet that it is over.
const EVICTION: &str = "
    SELECT pg_terminate_backend(pid, 5000) FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
    WHERE slot_name = $1 AND usename = session_user AND application_name = current_setting('application_name')
          AND ($2 OR backend_type = 'walsender')";

pub struct SlotState {
    pub system: String,
    /// As far as WAL can be decoded.
    pub wal_end: u64,
    exists: bool,
    is_pgoutput_here: bool,
    is_lost: bool,
    pub confirmed: u64,
    /// The oldest WAL that the slot holds back.
    pub restart: Option<u64>,
}

impl SlotState {
    pub async fn read(client: &Client, name: &str) -> Result<SlotState> {
        let row = client.query_typed_one(STATE, &[(&name, Type::TEXT)]).await?;
        let lsn = |column| row.get::<_, Option<PgLsn>>(column).map(u64::from);
        Ok(SlotState {
            system: row.get(0),
            wal_end: lsn(1).unwrap_or(0),
            exists: row.get(2),
            is_pgoutput_here: row.get(3),
            is_lost: row.get(4),
            confirmed: lsn(5).unwrap_or(0),
            restart: lsn(6),
        })
    }

    /// Why nothing can be read from it.
    pub fn defect(&self) -> Option<&'static str> {
        if !self.exists {
            Some("does not exist")
        } else if !self.is_pgoutput_here {
            Some("is not a pgoutput slot of this database")
        } else if self.is_lost {
            Some("was invalidated and its WAL is gone")
        } else {
            (self.confirmed == 0).then_some("is still being created")
        }
    }
}

/// Makes the slot, and returns where it starts. That waits for the transactions that are writing now.
pub async fn create(client: &Client, endpoint: &Endpoint, name: &str) -> Result<u64> {
    // The server then gives up if this client dies meanwhile. Some platforms refuse the setting.
    client.batch_execute("SET client_connection_check_interval = '1s'").await.ok();
    let failover = if Release::of(client).await?.major >= 17 { ", failover => true" } else { "" };
    let slot = format!("pg_create_logical_replication_slot($1::name, 'pgoutput'{failover})");
    client.batch_execute("SET lock_timeout = 0").await?;
    let created = client.query_typed_one(&format!("SELECT lsn FROM {slot}"), &[(&name, Type::TEXT)]).await;
    let row = created.map_err(|cause| match Error::from(cause).context("cannot create a replication slot") {
        error if error.code == Code::INSUFFICIENT_PRIVILEGE => error.with_hint(replication_remedy(endpoint)),
        error => error,
    })?;
    Ok(row.get::<_, PgLsn>(0).into())
}

pub async fn evict_earlier_run(client: &Client, name: &str) -> Result<()> {
    evict(client, name, false).await
}

async fn evict(client: &Client, name: &str, even_its_creator: bool) -> Result<()> {
    client.query_typed(EVICTION, &[(&name, Type::TEXT), (&even_its_creator, Type::BOOL)]).await?;
    Ok(())
}

pub fn removal(name: &str) -> String {
    let name = quote_literal(name);
    format!("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {name};")
}

pub async fn remove(client: &Client, name: &str) -> Result<()> {
    let attempt = async || {
        evict(client, name, true).await?;
        Ok::<_, Error>(client.batch_execute(&removal(name)).await?)
    };
    // A run that was just connecting may take the slot once more.
    match attempt().await {
        Err(error) if error.code == Code::OBJECT_IN_USE => attempt().await,
        outcome => outcome,
    }
}

/// Fails, naming the gap, unless the slot has every change that the journal lacks.
pub async fn check(client: &Client, cluster: &Cluster, source: &SourceDefinition) -> Result<SlotState> {
    let state = SlotState::read(client, &source.slot.name).await?;
    // In this order, whatever was confirmed is in the journal as this member has it.
    cluster.catch_up().await?;
    let (position, _) = standing(cluster.state(), source);
    let name = &source.slot.name;
    let cause = if state.system != source.slot.system {
        "this is not the database that was being captured".into()
    } else if let Some(defect) = state.defect() {
        format!("replication slot \"{name}\" {defect}")
    } else if state.confirmed > position {
        format!("replication slot \"{name}\" was replaced or moved on to {}", PgLsn::from(state.confirmed))
    } else {
        return Ok(state);
    };
    Err(gap(source, position, cause))
}

/// Fails if the server, after a failover or a restore, lacks WAL that was captured. Returns its timeline.
pub async fn check_history(
    connection: &mut Connection,
    source: &SourceDefinition,
    position: u64,
    note: Option<Note>,
) -> Result<u32> {
    let identity = connection.query("IDENTIFY_SYSTEM").await?;
    let timeline: u32 = identity.get(1).and_then(|text| text.parse().ok()).ok_or_else(malformed)?;
    let shared_until = match note.map_or(timeline, |note| note.timeline) {
        earlier if earlier == timeline => parse_lsn(identity.get(2))?,
        earlier if earlier > timeline => 0,
        earlier => {
            let history = connection.query(&format!("TIMELINE_HISTORY {timeline}")).await?;
            let mut switches = history.last().into_iter().flat_map(|file| file.lines());
            let switch = switches.find_map(|line| line.strip_prefix(&format!("{earlier}\t"))?.split('\t').next());
            switch.map_or(Ok(0), |lsn| parse_lsn(Some(lsn)))?
        }
    };
    if shared_until < position {
        let cause =
            format!("the server went back in time, and shares our WAL only up to {}", PgLsn::from(shared_until));
        return Err(gap(source, position, cause));
    }
    Ok(timeline)
}

pub fn parse_lsn(text: Option<impl AsRef<str>>) -> Result<u64> {
    text.and_then(|text| text.as_ref().parse::<PgLsn>().ok()).map(u64::from).ok_or_else(malformed)
}

fn gap(source: &SourceDefinition, position: u64, cause: String) -> Error {
    Error::new(Code::WRONG_STATE, format!("there is a gap in the changes after {}: {cause}", PgLsn::from(position)))
        .with_hint(resync_remedy(source))
}

/// A name that no other source has, with room left for the suffixes of publications and copies.
pub fn own_name(cluster_id: &str, source: &SourceDefinition) -> String {
    let letters = source.name.as_str().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    format!("aftercommit_{:.16}_{cluster_id:.12}_{}", String::from_iter(letters).to_lowercase(), source.id)
}

/// Whether two sources would read the same slot.
pub fn is_same(one: &Slot, other: &Slot) -> bool {
    one.name == other.name && one.system == other.system
}
