//! The topic of each route, and its partitions.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::messages::Placement;
use super::producer::Producer;
use super::settings::Settings;
use crate::error::{Code, Error};
use crate::format::PerRoute;
use crate::listener::{Event, Failure};

/// How soon new partitions are noticed, as in Java's producer.
const MAX_AGE: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Topics {
    by_route: PerRoute<usize>,
    by_name: HashMap<String, usize>,
    pub all: Vec<Topic>,
}

pub struct Topic {
    pub name: String,
    /// For each partition, the number of the first message that the producer sent there.
    pub first_messages: Vec<Option<usize>>,
    known_until: Option<Instant>,
}

impl Topics {
    /// The position of the event's topic in `all`.
    pub async fn find(
        &mut self,
        event: &Event,
        settings: &Settings,
        producer: &Producer,
        now: Instant,
    ) -> Result<usize, Failure> {
        let found = self.by_route.try_get(&event.route, |route| {
            let name = settings.topics.name(&route.topic()).map_err(Failure::Blocked)?;
            Ok::<usize, Failure>(*self.by_name.entry(name).or_insert_with_key(|name| {
                self.all.push(Topic { name: name.clone(), first_messages: Vec::new(), known_until: None });
                self.all.len() - 1
            }))
        });
        let position = *found?;
        let topic = &mut self.all[position];
        if topic.known_until < Some(now) {
            let count = producer.partitions(&topic.name).await?;
            topic.first_messages.resize(count, None);
            topic.known_until = Some(now + MAX_AGE);
        }
        Ok(position)
    }
}

impl Topic {
    pub fn partitions_for(&self, placement: Placement) -> Result<Range<usize>, Failure> {
        let count = self.first_messages.len();
        let partition = match placement {
            Placement::Everywhere => return Ok(0..count),
            Placement::Hash(hash) => hash as usize % count,
            Placement::Partition(partition) => partition as usize,
        };
        if partition >= count {
            let message = format!("Kafka topic {:?} has no partition {partition}", self.name);
            let hint = format!("Name one from 0 to {} in the URL, or add partitions.", count - 1);
            return Err(Failure::Blocked(Error::new(Code::UNDEFINED_OBJECT, message).with_hint(hint)));
        }
        Ok(partition..partition + 1)
    }
}
