//! From a poll's events to changes, with one read for each table that they name.
//!
//! | Event | The row is there | The row is gone |
//! |---|---|---|
//! | `Create`, `Update` | an insert or update that upserts | a delete |
//! | `Delete` | a delete, and an insert unless a later event brings the row back | a delete |

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::database::{Answer, Database, Found, Key, UNFIT_KEY};
use super::key;
use super::store::{FAILED, Record, Store, UNSUBSCRIBED};
use crate::error::{Code, Result};
use crate::event::{Block, BlockBuilder, Change, Header, Op, Schema, SchemaId, TableName};
use crate::sql::Name;

const VERBS: [(&str, Op); 4] =
    [("Create", Op::Insert), ("Insert", Op::Insert), ("Update", Op::Update), ("Delete", Op::Delete)];

#[derive(Default)]
pub struct Changes {
    /// The parts of one transaction.
    pub blocks: Vec<Block>,
    pub schemas: BTreeMap<SchemaId, Schema>,
    /// The events that the blocks deliver.
    pub delivered: Vec<i128>,
    /// The others, by their new status and the reason.
    pub set_aside: BTreeMap<(i8, String), Vec<i128>>,
}

struct Read {
    op: Op,
    schema: SchemaId,
    found: Found,
}

/// `is_subscribed` tells whether any listener gets a table.
pub async fn read(
    store: &mut Store,
    source: &Name,
    records: &[Record],
    transaction: u64,
    is_subscribed: impl Fn(&TableName) -> bool,
) -> Result<Changes> {
    let mut by_name: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    records.iter().enumerate().for_each(|(at, record)| by_name.entry(&record.object_name).or_default().push(at));
    let mut changes = Changes::default();
    let mut reads: Vec<Option<Read>> = records.iter().map(|_| None).collect();
    for (object_name, places) in by_name {
        let mut set_aside = |at: usize, status, reason: String| {
            changes.set_aside.entry((status, reason)).or_default().push(records[at].id);
        };
        let schema = match describe(store, source, object_name, &is_subscribed).await? {
            Ok(schema) => schema,
            Err((status, reason)) => {
                places.into_iter().for_each(|at| set_aside(at, status, reason.to_owned()));
                continue;
            }
        };
        let key_columns: Vec<&str> = schema.key.iter().map(|&at| schema.columns[at].name.as_str()).collect();
        let (mut events, mut keys) = (Vec::new(), Vec::new());
        for at in places {
            let verb = VERBS.iter().find(|(verb, _)| verb.eq_ignore_ascii_case(records[at].function.trim()));
            match (verb, key::parse(&records[at].object_key, &key_columns)) {
                (Some(&(_, op)), Ok(key)) => {
                    events.push((at, op));
                    keys.push(key);
                }
                (None, _) => set_aside(at, FAILED, "object_function must be Create, Update or Delete".to_owned()),
                (_, Err(reason)) => set_aside(at, FAILED, reason),
            }
        }
        let id = schema.id();
        for ((at, op), answer) in events.into_iter().zip(find(store.database.as_mut(), &schema, &keys).await?) {
            match answer {
                Ok(found) => {
                    reads[at] = Some(Read { op: if found.row.is_some() { op } else { Op::Delete }, schema: id, found })
                }
                Err(reason) => set_aside(at, FAILED, reason),
            }
        }
        changes.schemas.insert(id, schema);
    }
    let reads: Vec<_> = records.iter().zip(reads).filter_map(|(record, read)| Some((record, read?))).collect();
    changes.encode(&reads, transaction);
    Ok(changes)
}

/// It is asked anew for each poll, since an event may follow at once on a new column. The inner
/// error is the status and the reason with which the table's events are set aside.
async fn describe(
    store: &mut Store,
    source: &Name,
    object_name: &str,
    is_subscribed: impl Fn(&TableName) -> bool,
) -> Result<Result<Schema, (i8, &'static str)>> {
    let name = store.table_name(object_name);
    let mut schema = store.database.describe(source, &name).await?.filter(|_| !is_system(&name));
    if schema.is_none()
        && let Some(name) = store.find_table(&name).await?
    {
        schema = store.database.describe(source, &name).await?;
    }
    Ok(match schema {
        None => Err((FAILED, "object_name names no table that the source's user can see")),
        Some(schema) if schema.key.is_empty() => Err((FAILED, "the table has no primary key")),
        Some(schema) if !is_subscribed(&schema.table) => {
            Err((UNSUBSCRIBED, "no listener of the source takes the table"))
        }
        Some(schema) => Ok(schema),
    })
}

/// Whoever may write an event must not thereby read the database's own tables, which hold passwords.
fn is_system(table: &TableName) -> bool {
    let schema = table.schema.to_lowercase();
    schema.starts_with("pg_") || ["information_schema", "mysql", "performance_schema", "sys"].contains(&schema.as_str())
}

/// Halves the keys until those that the database cannot read stand alone.
async fn find(database: &mut dyn Database, schema: &Schema, keys: &[Key]) -> Result<Vec<Answer>> {
    let mut found = Vec::with_capacity(keys.len());
    let mut waiting = vec![keys];
    while let Some(keys) = waiting.pop().filter(|keys| !keys.is_empty()) {
        match database.read(schema, keys).await {
            Ok(answers) => found.extend(answers),
            Err(error) if error.code == Code::INSUFFICIENT_PRIVILEGE => {
                found.extend(keys.iter().map(|_| Err(error.message.clone())));
            }
            Err(error) if !error.code.as_str().starts_with("22") => return Err(error.context(&schema.table)),
            Err(_) if keys.len() == 1 => found.push(Err(UNFIT_KEY.to_owned())),
            Err(_) => waiting.extend([&keys[keys.len() / 2..], &keys[..keys.len() / 2]]),
        }
    }
    Ok(found)
}

impl Changes {
    fn encode(&mut self, reads: &[(&Record, Read)], transaction: u64) {
        // The last event of each row that was deleted and is there again.
        let returned = reads.iter().filter(|(_, read)| read.op == Op::Delete && read.found.row.is_some());
        let mut last_events: HashMap<_, _> =
            returned.map(|(record, read)| ((read.schema, &read.found.row), record.id)).collect();
        for (record, read) in reads {
            if let Some(last) = last_events.get_mut(&(read.schema, &read.found.row)) {
                *last = record.id;
            }
        }
        let mut block = BlockBuilder::default();
        for (record, Read { op, schema, found }) in reads {
            if block.is_full() {
                self.blocks.push(block.finish());
            }
            let (timestamp, place) = (record.time, record.id as u64);
            let mut header = Header { op: *op, schema: *schema, timestamp, transaction, place, ..Header::default() };
            if *op == Op::Delete {
                block.push(Change { header, before: Some(found.key.encoded()), after: None });
                header.op = Op::Insert;
            }
            if let Some(row) = &found.row
                && (*op != Op::Delete || last_events[&(*schema, &found.row)] == record.id)
            {
                block.push(Change {
                    header: Header { upsert: true, ..header },
                    before: None,
                    after: Some(row.encoded()),
                });
            }
            self.delivered.push(record.id);
        }
        if block.count() > 0 {
            block.end_transaction();
            self.blocks.push(block.finish());
        }
    }
}
