//! From an event to its Kafka messages: usually one, more for a tombstone or a changed key.

use std::ops::Range;

use super::registry::Registry;
use super::settings::Partitioning;
use crate::connect::{Params, invalid};
use crate::error::Result;
use crate::event::{Cell, Op};
use crate::format::avro::{self, Fit};
use crate::format::{Event, Format, PerRoute, Route};
use crate::listener::{Failure, Setup};

#[derive(Clone, Copy)]
pub enum Placement {
    Hash(u32),
    Partition(i32),
    Everywhere,
}

/// The ranges are in [`Messages::bytes`].
#[derive(Clone)]
pub struct Message {
    pub key: Option<Range<usize>>,
    pub value: Option<Range<usize>>,
    /// Debezium's header that names the other key of a key change.
    pub other_key: Option<(&'static str, Range<usize>)>,
    pub placement: Placement,
}

impl Message {
    pub fn size(&self) -> usize {
        let other_key = self.other_key.as_ref().map(|(_, range)| range);
        self.key.iter().chain(&self.value).chain(other_key).map(Range::len).sum()
    }
}

/// Those of one batch.
#[derive(Default)]
pub struct Messages {
    pub bytes: Vec<u8>,
    pub list: Vec<Message>,
}

#[derive(Clone, Copy)]
enum Part {
    Key,
    Value,
}

pub struct Composer {
    format: Format,
    /// Set for Avro.
    registry: Option<Registry>,
    /// By part and fit.
    schema_ids: PerRoute<[[Option<u32>; 2]; 2]>,
    tombstones: bool,
    partitioning: Partitioning,
}

impl Composer {
    pub fn new(setup: &Setup, params: &Params, partitioning: Partitioning) -> Result<Composer> {
        let format = Format::of(params)?;
        let registry = match (&format, params.get("registry")) {
            (Format::Text(_), None) => None,
            (Format::Text(_), Some(_)) => return Err(invalid("parameter \"registry\" is only for format=avro")),
            // OPTIONS may still bring one, so its absence is an error only at the start.
            (Format::Avro(_), given) => {
                given.or(setup.options.registry.as_deref()).map(|url| Registry::new(url, params)).transpose()?
            }
        };
        let mut composer =
            Composer { format, registry, schema_ids: PerRoute::default(), tombstones: false, partitioning };
        composer.tombstones = params.boolean("tombstones")?.unwrap_or(composer.is_debezium());
        Ok(composer)
    }

    pub fn is_debezium(&self) -> bool {
        matches!(&self.format, Format::Text(encoder) if encoder.is_debezium())
    }

    pub async fn reach_registry(&mut self) -> Result<(), Failure> {
        match (&self.format, &self.registry) {
            (Format::Text(_), _) => Ok(()),
            (Format::Avro(_), Some(registry)) => registry.reach().await,
            (Format::Avro(_), None) => Err(Failure::Blocked(
                invalid("Avro on Kafka needs a schema registry")
                    .with_hint("Add registry=http://... to INITPARAMS, or give OPTIONS CONFLUENT REPOSITORY."),
            )),
        }
    }

    /// Adds the event's messages. A rejection does not name the event.
    pub async fn compose(&mut self, event: &Event, topic: &str, out: &mut Messages) -> Result<(), Failure> {
        let start = out.list.len();
        if !event.changes_key() {
            return self.add(event, topic, out).await;
        }
        // The old key's partition must hear that the row has gone.
        self.add(&event.delete_of_old_key(), topic, out).await?;
        if !self.is_debezium() {
            return self.add(event, topic, out).await;
        }
        self.add(&event.insert_of_new_key(), topic, out).await?;
        let (insert, deletes) = out.list[start..].split_last_mut().expect("both were added");
        insert.other_key = deletes[0].key.clone().map(|key| ("__debezium.oldkey", key));
        for delete in deletes {
            delete.other_key = insert.key.clone().map(|key| ("__debezium.newkey", key));
        }
        Ok(())
    }

    async fn add(&mut self, event: &Event, topic: &str, out: &mut Messages) -> Result<(), Failure> {
        let key = if event.has_key() { Some(self.write(Part::Key, event, topic, &mut out.bytes).await?) } else { None };
        let value = Some(self.write(Part::Value, event, topic, &mut out.bytes).await?);
        let placement = self.place(event, key.clone().map(|key| &out.bytes[key]));
        let message = Message { key, value, other_key: None, placement };
        let has_tombstone = self.tombstones && event.op() == Op::Delete && event.has_key();
        let tombstone = has_tombstone.then(|| Message { value: None, ..message.clone() });
        out.list.push(message);
        out.list.extend(tombstone);
        Ok(())
    }

    fn place(&self, event: &Event, key: Option<&[u8]>) -> Placement {
        match (self.partitioning, key) {
            (Partitioning::Fixed(partition), _) => Placement::Partition(partition),
            // It concerns every key, and must keep its place among the changes of each.
            _ if event.op() == Op::Truncate => Placement::Everywhere,
            // Rows without a key keep their order by sharing a partition.
            (_, None) => Placement::Hash(murmur2(event.schema().table.to_string().as_bytes())),
            (Partitioning::Key, Some(key)) => Placement::Hash(murmur2(key)),
            (Partitioning::RootKey, Some(_)) => {
                let length = event.route.clauses.root_key_length.map_or(usize::MAX, |length| length as usize);
                let root: Vec<u8> =
                    event.new_key().filter_map(Cell::as_str).flat_map(str::bytes).take(length).collect();
                Placement::Hash(murmur2(&root))
            }
        }
    }

    async fn write(
        &mut self,
        part: Part,
        event: &Event,
        topic: &str,
        out: &mut Vec<u8>,
    ) -> Result<Range<usize>, Failure> {
        let unfit = |error| Failure::Rejected { sequence: None, error };
        let start = out.len();
        match (&mut self.format, part) {
            (Format::Text(encoder), Part::Key) => encoder.write_key(event, out).map_err(unfit)?,
            (Format::Text(encoder), Part::Value) => encoder.write(event, out).map_err(unfit)?,
            (Format::Avro(encoder), _) => {
                // Confluent's framing: a zero, and the schema's id.
                out.extend([0; 5]);
                let fit = match part {
                    Part::Key => encoder.write_key(event, out).map_err(unfit)?,
                    Part::Value => encoder.write(event, out).map_err(unfit)?,
                };
                let known = &mut self.schema_ids.get(&event.route, |_| Default::default())[part as usize][fit as usize];
                let id = match (*known, &mut self.registry) {
                    (Some(id), _) => id,
                    (None, registry) => {
                        let registry = registry.as_mut().expect("the start found one");
                        *known.insert(Box::pin(register(registry, part, &event.route, topic, fit)).await?)
                    }
                };
                out[start + 1..start + 5].copy_from_slice(&id.to_be_bytes());
            }
        }
        Ok(start..out.len())
    }
}

async fn register(registry: &mut Registry, part: Part, route: &Route, topic: &str, fit: Fit) -> Result<u32, Failure> {
    let subject = route.clauses.subject.clone().unwrap_or_else(|| format!("{topic}-value"));
    let (subject, schema): (String, fn(&Route, Fit) -> String) = match part {
        Part::Key => (format!("{}-key", subject.strip_suffix("-value").unwrap_or(&subject)), avro::key_schema),
        Part::Value => (subject, avro::event_schema),
    };
    match registry.register(&subject, schema(route, fit)).await {
        // Once the subject has had a wide schema, only wide ones are compatible with it.
        Err(Failure::Rejected { .. }) if fit == Fit::Plain => {
            registry.register(&subject, schema(route, Fit::Wide)).await
        }
        outcome => outcome,
    }
}

/// The hash of Java's default partitioner, without its sign bit.
fn murmur2(bytes: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(0x9747_b28c ^ bytes.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (word ^ word >> 24).wrapping_mul(M)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    (hash ^ hash >> 15) & 0x7fff_ffff
}
