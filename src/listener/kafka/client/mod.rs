//! The listener itself. Messages are pipelined, and a batch is reported safe once its receipts are in.
//!
//! A whole batch is encoded before any of it leaves, so a failure that lasts does not repeat half of
//! it at every retry. Brokers refuse a whole request, so a message that is too large to share one is
//! sent alone: then its refusal names its event, and nothing after it has left.

mod messages;
mod producer;
mod receipts;
mod registry;
mod settings;
mod topics;

use std::ops::Range;
use std::time::{Duration, Instant};

use messages::{Composer, Message, Messages};
use producer::{OVERHEAD_BYTES, Producer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use settings::Settings;
use topics::Topics;

use crate::connect::Params;
use crate::error::{Code, Result};
use crate::listener::{Batch, Event, Failure, Listener, Progress, Resume, Setup, Traits, async_trait};

/// How long a transaction gathers batches under backlog.
const TRANSACTION_AGE: Duration = Duration::from_millis(500);
const MIN_BATCH_BYTES: usize = 1024;

pub struct Publisher {
    settings: Settings,
    composer: Composer,
    producer: Option<Producer>,
    topics: Topics,
    messages: Messages,
    /// For each event of the batch: its topic, and its place in `messages`.
    composed: Vec<(usize, Range<usize>)>,
    /// Kept for the next call, so that this one can report what was delivered before it.
    postponed: Option<Failure>,
    /// After a rejection: the brokers have every event up to this one, and none after it.
    exact_position: Option<u64>,
}

impl Publisher {
    pub fn new(setup: &Setup, params: &Params) -> Result<Publisher> {
        let settings = Settings::new(params, &setup.position_key)?;
        let composer = Composer::new(setup, params, settings.partitioning)?;
        let (producer, topics, messages, composed, postponed, exact_position) = Default::default();
        Ok(Publisher { settings, composer, producer, topics, messages, composed, postponed, exact_position })
    }

    fn producer(&mut self) -> &mut Producer {
        self.producer.as_mut().expect("init comes first")
    }

    async fn compose(&mut self, events: &[Event]) -> Result<(), Failure> {
        let (producer, now) = (self.producer.as_ref().expect("init comes first"), Instant::now());
        self.messages.bytes.clear();
        self.messages.list.clear();
        self.composed.clear();
        for event in events {
            let position = self.topics.find(event, &self.settings, producer, now).await?;
            let (topic, start) = (&self.topics.all[position], self.messages.list.len());
            self.composer
                .compose(event, &topic.name, &mut self.messages)
                .await
                .map_err(|failure| naming(event, failure))?;
            topic.partitions_for(self.messages.list[start].placement)?;
            self.composed.push((position, start..self.messages.list.len()));
        }
        Ok(())
    }

    /// Sends the messages of the batch's event at `index`.
    async fn send(&mut self, event: &Event, index: usize, careful: bool) -> Result<(), Failure> {
        let producer = self.producer.as_mut().expect("init comes first");
        let (topic, range) = self.composed[index].clone();
        let (topic, list, bytes) = (&mut self.topics.all[topic], &mut self.messages.list[range], &self.messages.bytes);
        let is_large = |message: &Message| message.size() + OVERHEAD_BYTES > self.settings.batch_bytes;
        let alone = careful || list.iter().any(is_large);
        if alone {
            producer.drain().await?;
            // What may be refused goes first, so that each retry does not repeat the rest.
            list.sort_by_key(|message| !is_large(message));
        }
        for (index, message) in list.iter().enumerate() {
            let partitions = topic.partitions_for(message.placement)?;
            for partition in partitions.clone() {
                // A broker checks a producer's order only from its first message on.
                if topic.first_messages[partition].is_some_and(|first| !producer.is_confirmed(first)) {
                    producer.drain().await?;
                }
                let record = BaseRecord {
                    key: message.key.clone().map(|key| &bytes[key]),
                    payload: message.value.clone().map(|value| &bytes[value]),
                    headers: self.composer.is_debezium().then(|| debezium_headers(event, message, bytes)),
                    ..BaseRecord::with_opaque_to(&topic.name, 0).partition(partition as i32)
                };
                let is_last = index + 1 == list.len() && partition + 1 == partitions.end;
                let mut sent = producer.send(record, message.size(), is_last.then_some(event.sequence)).await;
                if alone {
                    let drained = producer.drain().await;
                    sent = sent.and_then(|number| drained.map(|()| number)).map_err(|failure| match failure {
                        Failure::Rejected { error, .. } => Failure::rejected(
                            event,
                            error.context(format_args!("a message of {} bytes", message.size())),
                        ),
                        other => other,
                    });
                }
                topic.first_messages[partition].get_or_insert(sent?);
            }
        }
        Ok(())
    }

    async fn publish(&mut self, batch: &Batch) -> Result<Progress, Failure> {
        self.postponed.take().map_or(Ok(()), Err)?;
        if let Err(failure) = self.compose(&batch.events).await {
            self.producer().flush().await?;
            self.postponed = Some(failure);
            return Ok(Progress::Through(self.producer().safe()));
        }
        for (index, event) in batch.events.iter().enumerate() {
            if let Err(failure) = self.send(event, index, batch.careful).await {
                let is_named = matches!(failure, Failure::Rejected { sequence: Some(_), .. });
                let is_exact = is_named && !batch.conflated && !event.possible_duplicate;
                self.exact_position = is_exact.then_some(self.producer().safe());
                return Err(failure);
            }
        }
        let producer = self.producer();
        producer.check()?;
        if producer.transaction_age() >= TRANSACTION_AGE {
            producer.flush().await?;
        }
        Ok(Progress::Through(producer.safe()))
    }

    /// A topic that refuses a request of several messages takes less than we thought.
    fn learn_from(&mut self, failure: &Failure) {
        if matches!(failure, Failure::Rejected { sequence: None, error } if error.code == Code::LIMIT_EXCEEDED) {
            self.settings.batch_bytes = (self.settings.batch_bytes / 4).max(MIN_BATCH_BYTES);
        }
    }
}

fn naming(event: &Event, failure: Failure) -> Failure {
    match failure {
        Failure::Rejected { error, .. } => Failure::rejected(event, error),
        other => other,
    }
}

/// Debezium's envelope has no place for what tells a repeat.
fn debezium_headers(event: &Event, message: &Message, bytes: &[u8]) -> OwnedHeaders {
    let mut sequence = itoa::Buffer::new();
    let sequence = ("aftercommit.sequence", sequence.format(event.sequence).as_bytes());
    let duplicate = event.possible_duplicate.then_some(("aftercommit.possible_duplicate", &b"true"[..]));
    let other_key = message.other_key.clone().map(|(name, key)| (name, &bytes[key]));
    let all = [Some(sequence), duplicate, other_key].into_iter().flatten();
    all.fold(OwnedHeaders::new_with_capacity(1), |headers, (key, value)| {
        headers.insert(Header { key, value: Some(value) })
    })
}

#[async_trait]
impl Listener for Publisher {
    fn traits(&self) -> Traits {
        Traits { topics: Some(self.settings.topics.clone()), ..Traits::default() }
    }

    async fn init(&mut self) -> Result<Resume, Failure> {
        self.composer.reach_registry().await?;
        let safe = self.producer.insert(Producer::connect(&self.settings).await?).safe();
        // Brokers forget a group's offsets in time, so the record is not part of the data.
        Ok(if self.settings.transactional_id.is_some() { Resume::Recorded(safe) } else { Resume::Unrecorded })
    }

    async fn process_events(&mut self, batch: Batch) -> Result<Progress, Failure> {
        self.publish(&batch).await.inspect_err(|failure| self.learn_from(failure))
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        self.postponed.take().map_or(Ok(()), Err)?;
        self.producer().flush().await.inspect_err(|failure| self.learn_from(failure))
    }

    async fn recover(&mut self) -> Result<Resume, Failure> {
        self.close().await;
        (self.topics, self.postponed) = Default::default();
        Ok(match (self.init().await?, self.exact_position.take()) {
            (Resume::Unrecorded, Some(position)) => Resume::Recorded(position),
            (resume, _) => resume,
        })
    }

    async fn close(&mut self) {
        if let Some(producer) = self.producer.take() {
            producer.close().await;
        }
    }
}
