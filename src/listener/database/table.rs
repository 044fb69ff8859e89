//! A route joined to its table at the target: which columns are written, and in how free an order.

use std::sync::Arc;

use super::Options;
use super::description::{Description, Index, Kind, TargetColumn};
use super::links::{ForeignKey, Links};
use crate::error::{Code, Error, Result};
use crate::event::{Origin, Schema, TableName};

/// Columns are counted as the events count them.
#[derive(Debug, Default)]
pub struct Table {
    pub name: TableName,
    pub schema: Arc<Schema>,
    pub kind: Kind,
    pub is_large: bool,
    /// The target's column for each of the schema's.
    pub columns: Vec<TargetColumn>,
    /// The target's columns that are not sent and that an insert cannot do without.
    pub unsent_required: Vec<TargetColumn>,
    /// What an insert writes.
    pub inserted: Vec<usize>,
    /// What an update may write.
    pub updated: Vec<usize>,
    /// A column that leads an index and helps to find a row.
    pub indexed: Option<usize>,
    /// The target refuses a second row with the same key.
    pub has_unique_key: bool,
    /// The primary key that the listener gave it, where the source's key is now another.
    pub former_key: Option<Index>,
    /// The columns that other unique indexes read, if there are such indexes.
    pub other_unique: Option<Vec<usize>>,
    /// The database's own upsert does what an update and then an insert would do.
    pub native_upsert: bool,
    /// Foreign keys and ordinary triggers are off for its changes.
    pub replica: bool,
    pub has_triggers: bool,
    /// Its events are neither folded nor moved.
    pub in_order: bool,
    /// Empty where foreign keys are off.
    pub links: Links,
    /// Whether they are on or off.
    pub referrers: Vec<ForeignKey>,
    pub convert_to_upsert: bool,
}

impl Table {
    /// `positions` says where each of the schema's columns is among the target's.
    pub fn new(
        schema: &Arc<Schema>,
        found: &Description,
        positions: &[usize],
        foreign_keys: &[ForeignKey],
        options: Options,
        can_be_replica: bool,
    ) -> Result<Table> {
        if found.kind == Kind::NotTransactional {
            return Err(Error::new(Code::NOT_SUPPORTED, "its storage engine has no transactions")
                .with_hint("Convert it with ALTER TABLE ... ENGINE = InnoDB."));
        }
        let wants_replica = options.replica_role && schema.origin != Origin::Hosted;
        let replica = wants_replica && can_be_replica;
        let has_triggers = has_triggers(found, wants_replica, replica)? || found.kind == Kind::View;

        let columns: Vec<TargetColumn> = positions.iter().map(|&at| found.columns[at].clone()).collect();
        let is_skipped = |column: &TargetColumn| column.identity && options.skip_identity_columns;
        let inserted: Vec<usize> =
            (0..columns.len()).filter(|&at| !columns[at].generated && !is_skipped(&columns[at])).collect();
        if inserted.is_empty() {
            return Err(Error::new(Code::NOT_SUPPORTED, "it has no column that could be written")
                .with_hint("Leave it out with the listener's EXCLUDE."));
        }
        let unsent = found.columns.iter().enumerate().filter(|(at, column)| column.required && !positions.contains(at));
        let unsent_required: Vec<_> = unsent.map(|(_, column)| column.clone()).collect();

        let key: Vec<&str> = schema.key.iter().map(|&at| columns[at].name.as_str()).collect();
        let key_index = found.indexes.iter().find(|index| index.is_key(&key) && !index.deferrable);
        let leader = |index: &Index| {
            let at = columns.iter().position(|column| Some(&column.name) == index.columns.first())?;
            (index.plain && (key.is_empty() || schema.key.contains(&at))).then_some(at)
        };
        let has_unique_key = key_index.is_some() && schema.key.iter().all(|at| inserted.contains(at));
        let links = if replica { Links::default() } else { Links::of(&found.name, &key, foreign_keys) };
        Ok(Table {
            name: found.name.clone(),
            schema: schema.clone(),
            kind: found.kind,
            is_large: found.is_large,
            updated: inserted.iter().copied().filter(|&at| !columns[at].fixed).collect(),
            indexed: key_index.into_iter().chain(&found.indexes).find_map(leader),
            has_unique_key,
            former_key: found.indexes.iter().find(|it| found.created_here && it.primary && !it.is_key(&key)).cloned(),
            other_unique: other_unique(found, &columns, &key),
            native_upsert: has_unique_key && !has_triggers && unsent_required.is_empty(),
            replica,
            has_triggers,
            in_order: has_triggers || links.tangled || columns.iter().any(is_skipped),
            links,
            referrers: foreign_keys.iter().filter(|it| it.parent == found.name).cloned().collect(),
            convert_to_upsert: options.convert_to_upsert,
            unsent_required,
            inserted,
            columns,
        })
    }

    pub fn has_key(&self) -> bool {
        !self.schema.key.is_empty()
    }

    /// Whether its changes and another table's can depend on their order.
    pub fn is_tied(&self) -> bool {
        self.in_order || self.links.exist()
    }

    /// Whether its updates of different rows can depend on their order.
    pub fn updates_keep_order(&self) -> bool {
        self.in_order || self.other_unique.is_some()
    }
}

/// Refuses triggers that would repeat what the source's have done.
fn has_triggers(found: &Description, wants_replica: bool, replica: bool) -> Result<bool> {
    let mut firing = found.triggers.iter().filter(|it| if replica { it.fires_at_replica } else { it.fires_at_origin });
    match firing.clone().find(|trigger| wants_replica && !trigger.wanted_at_replica) {
        None => Ok(firing.next().is_some()),
        Some(trigger) => {
            let message = format!("its trigger \"{}\" would fire for changes that were captured", trigger.name);
            let other_way = match replica {
                true => "or drop the trigger",
                false => {
                    "or, as a superuser of the target, GRANT SET ON PARAMETER session_replication_role to this user"
                }
            };
            let hint = format!("Add replicaRole=false to INITPARAMS to let triggers fire, {other_way}.");
            Err(Error::new(Code::WRONG_STATE, message).with_hint(hint))
        }
    }
}

fn other_unique(found: &Description, columns: &[TargetColumn], key: &[&str]) -> Option<Vec<usize>> {
    // Rows with different keys cannot clash in an index that includes the key.
    let others: Vec<&Index> = found.indexes.iter().filter(|index| index.unique && !index.includes(key)).collect();
    let is_read = |column: &TargetColumn| others.iter().any(|index| index.reads.contains(&column.name));
    let reads_all = found.columns.iter().any(|column| column.generated && is_read(column))
        || others.iter().any(|index| index.reads.is_empty());
    (!others.is_empty()).then(|| (0..columns.len()).filter(|&at| reads_all || is_read(&columns[at])).collect())
}
