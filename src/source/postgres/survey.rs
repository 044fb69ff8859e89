//! One consistent look at the source's catalog: which tables match, and whether each can be captured.
//!
//! It takes no lock on a table, so the application's DDL neither waits for it nor holds it up.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::columns::{Columns, Keys, read_columns, read_keys};
use super::publication::Publications;
use super::release::Release;
use super::{options, takes_snapshots};
use crate::catalog::{Attribute, Relation, SourceDefinition, Storage};
use crate::connect::postgres::{quote_identifier, quote_table};
use crate::error::{Code, Error, Result};
use crate::event::TableName;
use crate::listener::database::POSITIONS;

/// Attaching a table rewrites the catalog rows of its columns, so one that is still as old as the
/// table's own shows that it was made as a partition, and empty.
const TABLES: &str = "
    SELECT c.oid, n.nspname::text, c.relname::text, c.relnamespace, c.relkind, c.relpersistence = 'p', c.relreplident,
           c.relfilenode, i.inhparent, coalesce(i.xmin::text::oid, 0),
           c.relispartition AND EXISTS (
               SELECT FROM pg_attribute own JOIN pg_attribute other USING (attrelid)
               WHERE attrelid = c.oid AND own.attnum = -1 AND other.attnum > 0 AND NOT other.attisdropped
                     AND own.xmin = other.xmin AND own.cmin = other.cmin),
           pg_has_role(c.relowner, 'USAGE'), has_schema_privilege(n.oid, 'USAGE') IS TRUE,
           c.relrowsecurity AND row_security_active(c.oid), c.relnatts
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_inherits i ON c.relispartition AND i.inhrelid = c.oid AND NOT i.inhdetachpending
    WHERE c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't' AND c.oid >= 16384 AND c.relname <> $1";

const SESSION: &str = "
    SELECT current_database()::text, current_user::text, pg_snapshot_xmax(snapshot)::text::int8,
           ARRAY(SELECT pg_snapshot_xip(snapshot)::text::int8), current_setting('server_version_num')::int
    FROM pg_current_snapshot() snapshot";

const REFERENCES: &str = "SELECT DISTINCT conrelid, confrelid FROM pg_constraint WHERE contype = 'f'";

/// A row of `pg_class`.
pub struct Listed {
    pub oid: u32,
    pub name: TableName,
    pub namespace: u32,
    pub partitioned: bool,
    is_foreign: bool,
    is_logged: bool,
    identity: u8,
    storage: Storage,
    parent: Option<u32>,
    born_as_partition: bool,
    is_owned: bool,
    is_reachable: bool,
    hides_rows: bool,
    highest_number: i16,
}

pub struct Survey {
    pub database: String,
    pub release: Release,
    /// The tables that match and are fit for capture.
    pub tables: BTreeMap<TableName, Relation>,
    /// Those that match and are not, with the remedy.
    pub refused: BTreeMap<TableName, Error>,
    /// Tables that have gained a partition with rows in it.
    pub filled: BTreeSet<u32>,
    /// Foreign keys among `tables`, from child to parent.
    pub references: Vec<(TableName, TableName)>,
    pub publications: Publications,
    pub listed: HashMap<u32, Listed>,
    pub visibility: Visibility,
}

/// Which transactions a survey saw the work of.
#[derive(Default)]
pub struct Visibility {
    first_unseen: Option<u32>,
    running: Vec<u32>,
}

impl Visibility {
    pub fn includes(&self, xid: u32) -> bool {
        self.first_unseen.is_some_and(|first| (xid.wrapping_sub(first) as i32) < 0) && !self.running.contains(&xid)
    }
}

impl Survey {
    pub async fn take(client: &Client, source: &SourceDefinition) -> Result<Survey> {
        client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let survey = Survey::read(client, source).await;
        client.batch_execute("ROLLBACK").await?;
        let mut survey = survey?;
        survey.look_into_new_partitions(client, source).await?;
        Ok(survey)
    }

    async fn read(client: &Client, source: &SourceDefinition) -> Result<Survey> {
        let session = client.query_typed_one(SESSION, &[]).await?;
        let running = session.get::<_, Vec<i64>>(3).into_iter().map(|xid| xid as u32).collect();
        let visibility = Visibility { first_unseen: Some(session.get::<_, i64>(2) as u32), running };
        let (release, listed) = (Release::numbered(session.get(4)), list(client).await?);
        let publications = Publications::read(client, source).await?;

        let families = families(&listed, source);
        let roots: Vec<u32> = families.iter().map(|family| family[0].oid).collect();
        let partitions: Vec<u32> = families.iter().flat_map(|family| &family[1..]).map(|table| table.oid).collect();
        let known = known_tables(source);
        let judge = Judge {
            source,
            release,
            listed: &listed,
            known: &known,
            user: quote_identifier(session.get(1)),
            publications: &publications,
            columns: read_columns(client, &roots, &partitions).await?,
            keys: read_keys(client, &[roots, partitions].concat()).await?,
        };
        let (mut tables, mut refused, mut root_of) = (BTreeMap::new(), BTreeMap::new(), HashMap::new());
        for family in &families {
            match judge.relation(family) {
                Ok(relation) => {
                    root_of.extend(family.iter().map(|table| (table.oid, &family[0].name)));
                    tables.insert(family[0].name.clone(), relation);
                }
                Err(refusal) => drop(refused.insert(family[0].name.clone(), refusal)),
            }
        }
        let root = |oid: u32| root_of.get(&oid).map(|&name| name.clone());
        let references = client.query_typed(REFERENCES, &[]).await?;
        let references = references.iter().filter_map(|row| root(row.get(0)).zip(root(row.get(1)))).collect();
        let (database, filled) = (session.get(0), BTreeSet::new());
        Ok(Survey { database, release, tables, refused, filled, references, publications, listed, visibility })
    }

    async fn look_into_new_partitions(&mut self, client: &Client, source: &SourceDefinition) -> Result<()> {
        let known = known_tables(source);
        for (relation, earlier) in self.tables.values().filter_map(|it| Some((it, known.get(&it.oid)?))) {
            // Rows that were captured as another table's are new to this one.
            let is_attached = |table: &Listed| !earlier.storage.contains_key(&table.oid) && !table.born_as_partition;
            let came_attached = |oid: &&u32| {
                lineage(&self.listed, **oid).take_while(|table| table.oid != relation.oid).any(is_attached)
            };
            let attached: Vec<u32> = relation.storage.keys().filter(came_attached).copied().collect();
            if attached.is_empty() {
                continue;
            }
            let sizes = "SELECT bool_and(pg_relation_size(oid) = 0) IS TRUE FROM unnest($1) oid";
            match client.query_typed_one(sizes, &[(&attached, Type::OID_ARRAY)]).await {
                Ok(row) if row.get(0) => {}
                Err(cause) if cause.as_db_error().is_none() => return Err(cause.into()),
                // One that is locked may have rows too.
                _ => drop(self.filled.insert(relation.oid)),
            }
        }
        Ok(())
    }
}

/// Whether a table is refused for something that a wildcard is expected to run into.
pub fn is_out_of_reach(refusal: &Error) -> bool {
    refusal.code == Code::NOT_SUPPORTED
}

/// By OID. A renamed table is also known for a time under its old name, as one that is leaving.
fn known_tables(source: &SourceDefinition) -> HashMap<u32, &Relation> {
    let mut relations: Vec<&Relation> = source.tables.values().map(|table| &*table.relation).collect();
    relations.sort_by_key(|relation| !relation.leaving);
    relations.into_iter().map(|relation| (relation.oid, relation)).collect()
}

/// A listener's record of its position is left out: it means nothing at another target, and capturing it
/// where it is written would never end.
async fn list(client: &Client) -> Result<HashMap<u32, Listed>> {
    let rows = client.query_typed(TABLES, &[(&POSITIONS, Type::TEXT)]).await?;
    let tables = rows.iter().map(|row| Listed {
        oid: row.get(0),
        name: TableName { schema: row.get(1), name: row.get(2) },
        namespace: row.get(3),
        partitioned: row.get::<_, i8>(4) as u8 == b'p',
        is_foreign: row.get::<_, i8>(4) as u8 == b'f',
        is_logged: row.get(5),
        identity: row.get::<_, i8>(6) as u8,
        storage: Storage { file: row.get(7), attached_by: row.get(9) },
        parent: row.get(8),
        born_as_partition: row.get(10),
        is_owned: row.get(11),
        is_reachable: row.get(12),
        hides_rows: row.get(13),
        highest_number: row.get(14),
    });
    Ok(tables.map(|table| (table.oid, table)).collect())
}

/// A table, and then what it is a partition of.
fn lineage(listed: &HashMap<u32, Listed>, oid: u32) -> impl Iterator<Item = &Listed> {
    std::iter::successors(listed.get(&oid), |table| listed.get(&table.parent?))
}

/// Each table that matches, followed by its partitions. A partition stands alone only if no pattern
/// names a table above it.
fn families<'a>(listed: &'a HashMap<u32, Listed>, source: &SourceDefinition) -> Vec<Vec<&'a Listed>> {
    let filter = &source.filter;
    let is_named = |table: &&Listed| filter.include.matches(&table.name) || filter.exclude.matches(&table.name);
    let mut families: HashMap<u32, Vec<&Listed>> = HashMap::new();
    for table in listed.values() {
        let root = lineage(listed, table.oid).filter(is_named).last();
        if let Some(root) = root.filter(|root| filter.accepts(&root.name) && !root.is_foreign) {
            let family = families.entry(root.oid).or_insert_with(|| vec![root]);
            family.extend((table.oid != root.oid).then_some(table));
        }
    }
    families.values_mut().for_each(|family| family[1..].sort_by_key(|table| table.oid));
    families.into_values().collect()
}

struct Judge<'a> {
    source: &'a SourceDefinition,
    release: Release,
    listed: &'a HashMap<u32, Listed>,
    known: &'a HashMap<u32, &'a Relation>,
    user: String,
    publications: &'a Publications,
    columns: HashMap<u32, Columns>,
    keys: HashMap<u32, Keys>,
}

impl Judge<'_> {
    fn relation(&self, family: &[&Listed]) -> Result<Relation> {
        let root = family[0];
        let insert_only = options(self.source).insert_only.matches(&root.name);
        let membership = self.publications.membership(root, lineage(self.listed, root.oid).skip(1), insert_only)?;
        if let Some(table) = family.iter().find(|table| table.is_foreign || !table.is_logged) {
            let message = format!("table {} is unlogged or foreign, so its changes are not in the WAL", table.name);
            return Err(Error::new(Code::NOT_SUPPORTED, message).with_hint(format!(
                "Run ALTER TABLE {} SET LOGGED, or add {} to EXCLUDE.",
                quote_table(&table.name),
                root.name
            )));
        }
        let attributes = self.attributes(family);
        if !attributes.iter().any(Attribute::is_sent) {
            return Err(Error::new(Code::NOT_SUPPORTED, format!("table {} has no column to send", root.name))
                .with_hint(format!(
                    "Give it one that is neither generated nor excluded, or add {} to EXCLUDE.",
                    root.name
                )));
        }
        self.check_privileges(root, &attributes, membership.is_some())?;

        let leaves: Vec<&Listed> = family.iter().copied().filter(|table| !table.partitioned).collect();
        let leaves = if leaves.is_empty() { vec![root] } else { leaves };
        let full_identity = leaves.iter().all(|leaf| leaf.identity == b'f');
        let key_names = match insert_only {
            true => self.candidate_keys(root).next().map_or(&[][..], Vec::as_slice),
            false => self.identity_key(root, &leaves)?,
        };
        let attribute = |name: &String| attributes.iter().find(|attribute| attribute.column.name == *name);
        let mut key: Vec<&Attribute> = key_names.iter().filter_map(attribute).collect();
        if let Some(withheld) = key.iter().find(|attribute| attribute.is_withheld()) {
            if withheld.excluded_by.is_some() || !(full_identity || insert_only) {
                return Err(withheld_key(root, withheld));
            }
            key.clear();
        }
        if !insert_only {
            let whole_row = || attributes.iter().filter(|attribute| attribute.is_sent()).collect();
            self.check_old_rows(root, &leaves, &if key.is_empty() { whole_row() } else { key.clone() })?;
        }
        Ok(Relation {
            oid: root.oid,
            key: key.iter().map(|attribute| attribute.number).collect(),
            attributes,
            highest_number: root.highest_number,
            full_identity,
            partitioned: root.partitioned,
            insert_only,
            membership: membership.unwrap_or(0),
            storage: family.iter().map(|table| (table.oid, table.storage)).collect(),
            ..Relation::default()
        })
    }

    fn attributes(&self, family: &[&Listed]) -> Vec<Attribute> {
        let mut attributes: Vec<Attribute> = self.attributes_of(family[0]).cloned().collect();
        // Only tables that store rows have a value for old ones. A newly attached one may have another than the rest.
        let mut leaves: Vec<&Listed> = family.iter().copied().filter(|table| !table.partitioned).collect();
        let was_leaf =
            |leaf: &&Listed| self.known.get(&family[0].oid).is_some_and(|it| it.storage.contains_key(&leaf.oid));
        if leaves.iter().any(was_leaf) {
            leaves.retain(was_leaf);
        }
        for Attribute { column, excluded_by, loses_default, .. } in &mut attributes {
            let mut patterns = options(self.source).exclude_columns.0.iter();
            *excluded_by = patterns.find(|pattern| pattern.matches_column(&family[0].name, &column.name)).cloned();
            let value = leaves.iter().find_map(|leaf| self.value_in_old_rows(leaf, &column.name));
            column.value_in_old_rows = value.filter(|_| excluded_by.is_none()).cloned();
            *loses_default = self.release.loses_defaults(family[0].partitioned)
                && family.iter().any(|table| self.value_in_old_rows(table, &column.name).is_some());
        }
        attributes
    }

    fn attributes_of(&self, table: &Listed) -> impl Iterator<Item = &Attribute> {
        self.columns.get(&table.oid).into_iter().flat_map(|columns| &columns.attributes)
    }

    fn value_in_old_rows(&self, table: &Listed, column: &str) -> Option<&String> {
        self.attributes_of(table).find(|it| it.column.name == column)?.column.value_in_old_rows.as_ref()
    }

    /// A row whose default is sent as NULL could not be found by `identity`, or told from one that has a NULL.
    fn check_old_rows(&self, root: &Listed, leaves: &[&Listed], identity: &[&Attribute]) -> Result<()> {
        let lost_in = |leaf: &Listed| {
            let is_lost =
                |it: &&&Attribute| it.loses_default && self.value_in_old_rows(leaf, &it.column.name).is_some();
            identity.iter().find(is_lost).filter(|_| leaf.identity == b'f').map(|it| &it.column.name)
        };
        let Some(column) = leaves.iter().find_map(|leaf| lost_in(leaf)) else { return Ok(()) };
        let affected = leaves.iter().filter(|leaf| lost_in(leaf).is_some()).map(|leaf| quote_table(&leaf.name));
        let message = format!(
            "this release of PostgreSQL sends NULL for column \"{column}\" in rows of table {} that are older than \
             the column, so they cannot be identified",
            root.name
        );
        let rewrite = format!("Run VACUUM FULL {}", affected.collect::<Vec<_>>().join(", "));
        Err(unfit(root, message, format!("{rewrite}; or identify rows by a primary key with REPLICA IDENTITY DEFAULT")))
    }

    /// Only at a table's start: capture itself needs no privilege, and a later copy reports its own error.
    fn check_privileges(&self, root: &Listed, attributes: &[Attribute], is_published: bool) -> Result<()> {
        let (name, table, user) = (&root.name, quote_table(&root.name), &self.user);
        let denied = |problem: &str, remedy: String| {
            Err(Error::new(Code::INSUFFICIENT_PRIVILEGE, format!("user {user} {problem} table {name}"))
                .with_hint(format!("Run {remedy}, or add {name} to EXCLUDE.")))
        };
        if self.known.contains_key(&root.oid) {
            return Ok(());
        }
        let unreadable = |attribute: &Attribute| self.columns[&root.oid].unreadable.contains(&attribute.column.name);
        let copies = takes_snapshots(self.source);
        if !is_published && !root.is_owned {
            denied("must own, in order to publish,", format!("GRANT <the table's owner> TO {user}"))
        } else if !root.is_reachable && (copies || !is_published) {
            denied("may not reach", format!("GRANT USAGE ON SCHEMA {} TO {user}", quote_identifier(&name.schema)))
        } else if copies && attributes.iter().any(|attribute| attribute.is_sent() && unreadable(attribute)) {
            denied("may not read", format!("GRANT SELECT ON {table} TO {user}"))
        } else if copies && root.hides_rows {
            denied("is kept by row security from some rows of", format!("ALTER ROLE {user} BYPASSRLS"))
        } else {
            Ok(())
        }
    }

    fn candidate_keys(&self, table: &Listed) -> impl Iterator<Item = &Vec<String>> {
        self.keys.get(&table.oid).into_iter().flat_map(|keys| keys.identity_index.iter().chain(&keys.primary))
    }

    /// The key that every leaf's updates and deletes carry. Empty if they carry whole rows and there is none.
    fn identity_key(&self, root: &Listed, leaves: &[&Listed]) -> Result<&[String]> {
        let (full, keyed): (Vec<&Listed>, Vec<&Listed>) = leaves.iter().partition(|leaf| leaf.identity == b'f');
        // PostgreSQL 18 refuses the application's updates if an identity has a column that is not published.
        if !full.is_empty() && self.columns.get(&root.oid).is_some_and(|columns| columns.has_virtual) {
            let message = format!("table {} has a virtual column in its full replica identity", full[0].name);
            let remedy = format!("Give it a primary key and run {} DEFAULT", set_identity(full[0]));
            return Err(unfit(root, message, remedy));
        }
        let carries = |leaf: &Listed, key: &Vec<String>| {
            let identity = self.keys.get(&leaf.oid).and_then(|keys| match leaf.identity {
                b'd' => keys.primary.as_ref(),
                b'i' => keys.identity_index.as_ref(),
                _ => None,
            });
            identity.is_some_and(|identity| BTreeSet::from_iter(identity) == BTreeSet::from_iter(key))
        };
        if let Some(key) = self.candidate_keys(root).find(|key| keyed.iter().all(|leaf| carries(leaf, key))) {
            return Ok(key);
        }
        let best = self.candidate_keys(root).last();
        let Some(leaf) = keyed.iter().find(|leaf| !best.is_some_and(|key| carries(leaf, key))) else { return Ok(&[]) };
        let message = match leaf.oid == root.oid {
            true => format!("table {} has no replica identity", root.name),
            false => format!("partition {} of table {} has no replica identity that fits it", leaf.name, root.name),
        };
        let remedy = match self.keys.get(&root.oid).is_some_and(|keys| keys.primary.is_some()) {
            true => format!("Run {} DEFAULT", set_identity(leaf)),
            false => format!("Give it a primary key, or run {} FULL", set_identity(leaf)),
        };
        Err(unfit(root, message, remedy))
    }
}

fn set_identity(table: &Listed) -> String {
    format!("ALTER TABLE {} REPLICA IDENTITY", quote_table(&table.name))
}

fn unfit(root: &Listed, message: String, remedy: String) -> Error {
    Error::new(Code::WRONG_STATE, message)
        .with_hint(format!("{remedy}, or add {} to INSERTONLY or EXCLUDE.", root.name))
}

fn withheld_key(root: &Listed, attribute: &Attribute) -> Error {
    let message =
        |why| format!("column \"{}\" is in the key of table {} but is {why}", attribute.column.name, root.name);
    match &attribute.excluded_by {
        Some(pattern) => Error::new(Code::WRONG_STATE, message("excluded"))
            .with_hint(format!("Take {pattern} out of EXCLUDECOLUMNS, or add {} to EXCLUDE.", root.name)),
        None => unfit(root, message("generated"), format!("Run {} FULL", set_identity(root))),
    }
}
