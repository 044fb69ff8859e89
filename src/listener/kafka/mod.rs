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

pub fn check_topic(topic: &str) -> Result<()> {
    let is_legal = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    if (1..=249).contains(&topic.len()) && topic.chars().all(is_legal) && !matches!(topic, "." | "..") {
        return Ok(());
    }
    Err(Error::new(Code::INVALID_NAME, format!("{topic:?} is not a legal Kafka topic"))
        .with_hint("Give the table a TOPIC in MAPPINGS: at most 249 letters, digits, '.', '_' and '-'."))
}
