//! `KafkaPublisher`: one message a change, keyed by the row's key and in order within a partition.

#[cfg(feature = "kafka")]
mod client;

use super::{Listener, Setup};
use crate::connect::Keys;
use crate::error::{Code, Error, Result};

const KEYS: Keys = Keys {
    urls: &["url", "registry"],
    shown: &[
        "format",
        "tombstones",
        "exactlyOnce",
        "schemas",
        "decimals",
        "serverName",
        "user",
        "sslrootcert",
        "sslcert",
        "sslkey",
    ],
    hidden: &["password", "secret"],
    prefixes: &["kafka."],
    ..Keys::NONE
};

#[cfg(feature = "kafka")]
pub fn create(setup: &Setup) -> Result<Box<dyn Listener>> {
    let params = crate::connect::Params::parse(&setup.init_params, &KEYS, &setup.secret_key)?;
    Ok(Box::new(client::Publisher::new(setup, &params)?))
}

#[cfg(not(feature = "kafka"))]
pub fn create(_setup: &Setup) -> Result<Box<dyn Listener>> {
    Err(Error::new(Code::NOT_SUPPORTED, "this build has no KafkaPublisher")
        .with_hint("Build with: cargo build --release --features kafka"))
}

pub fn redact(init_params: &str) -> String {
    KEYS.redact(init_params)
}

/// The topic of a URL, in which `*` stands for that of a mapping.
#[derive(Clone, Debug)]
pub struct TopicTemplate(String);

impl Default for TopicTemplate {
    fn default() -> TopicTemplate {
        TopicTemplate("*".into())
    }
}

impl TopicTemplate {
    pub fn name(&self, mapped: &str) -> Result<String> {
        let topic = self.0.replace('*', mapped);
        let is_legal = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
        if (1..=249).contains(&topic.len()) && topic.chars().all(is_legal) && !matches!(&*topic, "." | "..") {
            return Ok(topic);
        }
        Err(Error::new(Code::INVALID_NAME, format!("{topic:?} is not a legal Kafka topic")).with_hint(
            "Give the table a TOPIC in MAPPINGS. With what the URL adds, it may have 249 letters, digits, '.', '_' and '-'.",
        ))
    }

    /// Whether some mapping can lead to this topic.
    pub fn may_name(&self, topic: &str) -> bool {
        let mut fixed = self.0.split('*');
        fixed.next().is_some_and(|start| topic.starts_with(start))
            && fixed.next_back().is_none_or(|end| topic.ends_with(end))
    }
}
