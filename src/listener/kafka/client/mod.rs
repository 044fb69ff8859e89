//! The listener itself. Messages are pipelined, and a batch is reported safe once its receipts are in.
//!
//! Brokers refuse a whole request, so a message that is too large to share one is sent alone. Then
//! its refusal names its event, the brokers have all before it, and nothing after it has left.

mod messages;
mod producer;
mod receipts;
mod registry;
mod settings;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use messages::{Composer, Message, Messages, Placement};
use producer::{OVERHEAD_BYTES, Producer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use settings::Settings;

use crate::connect::Params;
use crate::error::{Code, Error, Result};
use crate::format::PerRoute;
use crate::listener::{Batch, Event, Failure, Listener, Progress, Resume, Setup, async_trait};

/// How long a transaction gathers batches under backlog.
const TRANSACTION_AGE: Duration = Duration::from_millis(500);
/// How soon new partitions are noticed, as in Java's producer.
const TOPIC_AGE: Duration = Duration::from_secs(300);
const MIN_BATCH_BYTES: usize = 1024;

pub struct Publisher {
    settings: Settings,
    composer: Composer,
    producer: Option<Producer>,
    topic_names: PerRoute<String>,
    topics: HashMap<String, Topic, foldhash::fast::RandomState>,
    messages: Messages,
    /// After a rejection: the brokers have every event up to this one, and none after it.
    exact_position: Option<u64>,
}

struct Topic {
    /// For each partition, the number of the first message that this producer sent there.
    first_messages: Vec<Option<usize>>,
    seen: Instant,
}

impl Publisher {
    pub fn new(setup: &Setup, params: &Params) -> Result<Publisher> {
        let settings = Settings::new(params, &setup.position_key)?;
        let composer = Composer::new(setup, params, settings.partitioning)?;
        let (topic_names, topics, messages) = Default::default();
        Ok(Publisher { settings, composer, producer: None, topic_names, topics, messages, exact_position: None })
    }

    fn producer(&mut self) -> &mut Producer {
        self.producer.as_mut().expect("init comes first")
    }

    async fn publish(&mut self, event: &Event, careful: bool, now: Instant) -> Result<(), Failure> {
        let producer = self.producer.as_mut().expect("init comes first");
        let name = self.topic_names.try_get(&event.route, |route| self.settings.topic(route));
        let name = name.map_err(|error| Failure::Blocked(error.context(&event.schema().table)))?.as_str();
        let topic = match self.topics.get_mut(name) {
            Some(topic) if now < topic.seen + TOPIC_AGE => topic,
            _ => {
                let topic = Topic { first_messages: vec![None; producer.partitions(name).await?], seen: now };
                self.topics.entry(name.to_owned()).insert_entry(topic).into_mut()
            }
        };
        if let Err(failure) = self.composer.compose(event, name, &mut self.messages).await {
            producer.drain().await?;
            return Err(naming(event, failure));
        }

        let Messages { bytes, list } = &mut self.messages;
        let is_large = |message: &Message| message.size() + OVERHEAD_BYTES > self.settings.batch_bytes;
        let alone = careful || list.iter().any(is_large);
        if alone {
            producer.drain().await?;
            // What may be refused goes first, so that each retry does not repeat the rest.
            list.sort_by_key(|message| !is_large(message));
        }
        for (index, message) in list.iter().enumerate() {
            let partitions =
                topic.partitions_for(message.placement).map_err(|error| Failure::Blocked(error.context(name)))?;
            for partition in partitions.clone() {
                // A broker checks a producer's order only from its first message on.
                if topic.first_messages[partition].is_some_and(|first| !producer.is_confirmed(first)) {
                    producer.drain().await?;
                }
                let record = BaseRecord {
                    key: message.key.clone().map(|key| &bytes[key]),
                    payload: message.value.clone().map(|value| &bytes[value]),
                    headers: self.composer.is_debezium().then(|| debezium_headers(event, message, bytes)),
                    ..BaseRecord::with_opaque_to(name, 0).partition(partition as i32)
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

    /// A topic that refuses a request of several messages takes less than we thought.
    fn learn_from(&mut self, failure: &Failure) {
        if matches!(failure, Failure::Rejected { sequence: None, error } if error.code == Code::LIMIT_EXCEEDED) {
            self.settings.batch_bytes = (self.settings.batch_bytes / 4).max(MIN_BATCH_BYTES);
        }
    }

    async fn publish_all(&mut self, batch: &Batch) -> Result<Progress, Failure> {
        let now = Instant::now();
        for event in &batch.events {
            if let Err(failure) = self.publish(event, batch.careful, now).await {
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
}

impl Topic {
    fn partitions_for(&self, placement: Placement) -> Result<std::ops::Range<usize>> {
        let count = self.first_messages.len();
        let partition = match placement {
            Placement::Everywhere => return Ok(0..count),
            Placement::Hash(hash) => hash as usize % count,
            Placement::Partition(partition) => partition as usize,
        };
        if partition >= count {
            return Err(Error::new(
                Code::UNDEFINED_OBJECT,
                format!("the topic has no partition {partition}, but only {count} in all"),
            )
            .with_hint("Name another in the URL, counting from 0, or add partitions."));
        }
        Ok(partition..partition + 1)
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
    async fn init(&mut self) -> Result<Resume, Failure> {
        self.composer.reach_registry().await?;
        let safe = self.producer.insert(Producer::connect(&self.settings).await?).safe();
        // Brokers forget a group's offsets in time, so the record is not part of the data.
        Ok(if self.settings.transactional_id.is_some() { Resume::Recorded(safe) } else { Resume::Unrecorded })
    }

    async fn process_events(&mut self, batch: Batch) -> Result<Progress, Failure> {
        self.publish_all(&batch).await.inspect_err(|failure| self.learn_from(failure))
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        self.producer().flush().await.inspect_err(|failure| self.learn_from(failure))
    }

    async fn recover(&mut self) -> Result<Resume, Failure> {
        self.close().await;
        self.topics.clear();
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
