//! Compares a survey with what was known, to tell what has happened to each table.
//!
//! PostgreSQL sends no event for DDL, nor for the rows that it changes. Tables are followed by OID
//! and columns by number, which is exact however much happened in between. Where old rows may now
//! read differently, the table is owed a copy: a needless one is better than a silent difference.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::survey::Survey;
use super::{options, takes_snapshots};
use crate::catalog::{Attribute, Catalog, Recopy, Relation, SourceDefinition, SourceTable};
use crate::event::{Origin, Schema, TableName};

/// A difference between a survey and a source's tables.
pub struct Finding {
    pub table: TableName,
    /// `None` once a table has left.
    pub relation: Option<Relation>,
    /// It takes effect at a marker.
    pub is_announced: bool,
    /// For the log.
    pub news: Option<&'static str>,
}

/// What happened to a table's rows without an event.
#[derive(Default)]
struct Damage {
    rows_changed: Option<&'static str>,
    rows_vanished: Option<&'static str>,
}

impl Damage {
    fn change(&mut self, happened: bool, reason: &'static str) {
        self.rows_changed = self.rows_changed.or(happened.then_some(reason));
    }

    fn vanish(&mut self, happened: bool, reason: &'static str) {
        self.rows_vanished = self.rows_vanished.or(happened.then_some(reason));
    }

    /// Rows that are new may have come with it.
    fn void(&mut self, happened: bool, reason: &'static str) {
        self.change(happened, reason);
        self.vanish(happened, reason);
    }

    /// The target of an insert-only table is meant to outlive the rows, so it is never emptied.
    fn repair(&self, relation: &Relation) -> Option<(Recopy, &'static str)> {
        let needs_replacing = self.rows_vanished.or(self.rows_changed.filter(|_| relation.key.is_empty()));
        let replace = needs_replacing.filter(|_| !relation.insert_only).map(|reason| (Recopy::Replace, reason));
        replace.or(self.rows_changed.map(|reason| (Recopy::Upsert, reason)))
    }
}

/// `last_marker` is the latest one in the journal.
pub fn compare(source: &SourceDefinition, survey: &Survey, last_marker: u64) -> Vec<Finding> {
    let current = source.tables.iter().filter(|(_, table)| !table.relation.leaving);
    let by_oid: HashMap<u32, _> = current.map(|(name, table)| (table.relation.oid, (name, &*table.relation))).collect();
    let mut findings = Vec::new();
    for (name, found) in &survey.tables {
        let (known, earlier) = (source.tables.get(name), by_oid.get(&found.oid));
        let is_familiar = known.is_some() || source.former_tables.contains(name);
        let (mut next, mut damage) = (found.clone(), Damage::default());
        match earlier {
            Some(&(old_name, earlier)) => {
                follow(earlier, &mut next, source, &mut damage);
                damage.change(survey.filled.contains(&found.oid), "a partition with rows was attached");
                if old_name != name {
                    next.former_names.push(old_name.clone());
                    damage.void(is_familiar || survey.tables.contains_key(old_name), "tables swapped names");
                }
            }
            None => damage.void(is_familiar, "it was made anew, or was not captured for a time"),
        }
        // A target must not rename a table that is now another's.
        next.former_names.retain(|former| !survey.tables.contains_key(former));
        let repair = damage.repair(&next);
        next.owed = next.owed.max(known.and_then(|known| known.relation.owed)).max(repair.map(|(recopy, _)| recopy));
        if known.is_some_and(|known| *known.relation == next && known.snapshot == takes_snapshots(source)) {
            continue;
        }
        let is_reshaped = earlier.is_some_and(|&(old_name, earlier)| shape(old_name, earlier) != shape(name, &next));
        let news = match earlier {
            _ if repair.is_some() => repair.map(|(_, reason)| reason),
            None => Some("it is new"),
            Some(_) => is_reshaped.then_some("it was altered"),
        };
        let is_announced = is_reshaped || repair.is_some();
        findings.push(Finding { table: name.clone(), relation: Some(next), is_announced, news });
    }
    for (name, known) in source.tables.iter().filter(|(name, _)| !survey.tables.contains_key(name)) {
        let (table, relation) = (name.clone(), &*known.relation);
        if !relation.leaving {
            let relation = Some(Relation { leaving: true, owed: None, ..relation.clone() });
            findings.push(Finding { table, relation, is_announced: true, news: Some("it is no longer captured") });
        } else if relation.changed_at <= last_marker {
            findings.push(Finding { table, relation: None, is_announced: false, news: None });
        }
    }
    findings
}

/// Puts findings into a source's definition. `marker` is a marker that was written after the survey.
pub fn record(
    findings: Vec<Finding>,
    database: &str,
    marker: u64,
    catalog: &mut Catalog,
    source: &mut SourceDefinition,
) {
    let origin = Origin::Captured { source: source.name.to_string(), database: database.to_owned() };
    for Finding { table, relation, is_announced, .. } in findings {
        let Some(mut relation) = relation else {
            source.tables.remove(&table);
            source.former_tables.insert(table);
            continue;
        };
        if is_announced {
            relation.changed_at = marker;
        }
        let schema = catalog.add_schema(Schema { origin: origin.clone(), ..shape(&table, &relation) });
        source.former_tables.remove(&table);
        let snapshot = takes_snapshots(source);
        source.tables.insert(table, SourceTable { schema, snapshot, relation: Arc::new(relation) });
    }
}

/// The table's schema, but for its origin.
fn shape(name: &TableName, relation: &Relation) -> Schema {
    let sent: Vec<&Attribute> = relation.attributes.iter().filter(|attribute| attribute.is_sent()).collect();
    let key = relation.key.iter().map(|&number| sent.iter().position(|attribute| attribute.number == number));
    Schema {
        table: name.clone(),
        former_names: relation.former_names.clone(),
        origin: Origin::default(),
        columns: sent.iter().map(|attribute| attribute.column.clone()).collect(),
        key: key.collect::<Option<_>>().unwrap_or_default(),
        full_identity: relation.full_identity,
    }
}

/// Carries a table's past into its present description.
fn follow(earlier: &Relation, next: &mut Relation, source: &SourceDefinition, damage: &mut Damage) {
    (next.changed_at, next.owed) = (earlier.changed_at, earlier.owed);
    (next.former_names, next.stray_names) = (earlier.former_names.clone(), earlier.stray_names.clone());
    damage.void(earlier.key != next.key, "its key changed");
    let was_withdrawn = earlier.membership != next.membership || earlier.insert_only != next.insert_only;
    let only_narrowed = next.insert_only && !earlier.insert_only;
    damage.void(was_withdrawn && !only_narrowed, "some of its changes were not published");

    let mut is_rewritten = false;
    for (oid, before) in &earlier.storage {
        let now = next.storage.get(oid);
        is_rewritten |= now.is_some_and(|now| now.file != before.file);
        damage.vanish(now.is_none(), "a partition was detached or dropped");
        let is_reattached = now.is_some_and(|now| now.attached_by != before.attached_by) && *oid != next.oid;
        damage.void(is_reattached, "a partition was detached for a time");
    }
    // A table's first file is numbered as the table is.
    let mut new_leaves = next.storage.iter().filter(|(oid, now)| !earlier.storage.contains_key(oid) && now.file != 0);
    let is_new_leaf_rewritten = new_leaves.any(|(&oid, now)| now.file != oid);
    // PostgreSQL publishes no TRUNCATE of a single partition.
    damage
        .vanish(next.partitioned && (is_rewritten || is_new_leaf_rewritten), "a partition was truncated or rewritten");

    follow_columns(earlier, next, is_rewritten, source, damage);
}

fn follow_columns(
    earlier: &Relation,
    next: &mut Relation,
    is_rewritten: bool,
    source: &SourceDefinition,
    damage: &mut Damage,
) {
    let mut past: BTreeMap<i16, &Attribute> = earlier.attributes.iter().map(|it| (it.number, it)).collect();
    let mut last_number = earlier.highest_number;
    let mut reused = BTreeSet::new();
    for attribute in &mut next.attributes {
        let before = past.remove(&attribute.number);
        match before {
            Some(before) => inherit(before, attribute, source),
            // One that came and went unseen may have had this name.
            None => damage.change(
                attribute.number > std::mem::replace(&mut last_number, attribute.number) + 1,
                "a column has come and gone",
            ),
        }
        let name = &attribute.column.name;
        let had_name = |other: &Attribute| other.number != attribute.number && other.was_ever_called(name);
        let was_used = earlier.attributes.iter().any(had_name)
            || earlier.stray_names.contains(name)
            || attribute.abandoned_names.contains(name);
        if was_used && before.is_none_or(|before| before.column.name != *name) {
            reused.insert(name.clone());
        }
        if !attribute.is_sent() {
            continue;
        }
        let is_recomputed = is_rewritten && before.is_none_or(|before| before.version != attribute.version);
        damage.change(is_recomputed, "its rows were rewritten with a new or altered column");
        damage.change(before.is_some_and(Attribute::is_withheld), "a column is sent that was not");
        let is_relabelled = before.is_some_and(|before| !before.labels.is_subset(&attribute.labels));
        damage.change(is_relabelled, "the type of a column was redefined");
        damage
            .vanish((is_recomputed || is_relabelled) && next.key.contains(&attribute.number), "its key was rewritten");
    }

    // A target drops no column, so it could not follow these renames. It goes by name, and the copy mends the values.
    damage.change(!reused.is_empty(), "a column took another's name");
    let just_dropped: Vec<&String> = past.values().filter(|it| !it.dropped).map(|it| &it.column.name).collect();
    for attribute in &mut next.attributes {
        let has_reused_name = reused.contains(&attribute.column.name);
        attribute.abandon_names(|former| has_reused_name || just_dropped.contains(&former));
        damage.vanish(has_reused_name && next.key.contains(&attribute.number), "its key took another column's name");
    }
    next.attributes.extend(past.into_values().map(|gone| Attribute { dropped: true, ..gone.clone() }));
    next.attributes.sort_by_key(|attribute| attribute.number);
}

fn inherit(before: &Attribute, attribute: &mut Attribute, source: &SourceDefinition) {
    let still_excluded =
        before.excluded_by.clone().filter(|pattern| options(source).exclude_columns.0.contains(pattern));
    attribute.excluded_by = still_excluded.or(attribute.excluded_by.take());
    attribute.abandoned_names = before.abandoned_names.clone();
    let keeps_value = !attribute.is_withheld() && before.column.type_oid == attribute.column.type_oid;
    let column = &mut attribute.column;
    let names = before.column.former_names.iter().chain([&before.column.name]);
    column.former_names = names.filter(|name| **name != column.name).cloned().collect();
    // A rewrite stores the value in every row, and PostgreSQL then forgets it.
    column.value_in_old_rows = before.column.value_in_old_rows.clone().filter(|_| keeps_value);
    // Changes that are yet to be read may be older than a NOT NULL that is new.
    column.not_null &= before.column.not_null;
}
