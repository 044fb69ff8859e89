//! `KafkaPublisher`: one message a change, keyed by the row's key and in order within a partition.

#[cfg(feature = "kafka")]
mod client;

use super::{Listener, Setup};
use crate::connect::Keys;
use crate::error::Result;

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
    use crate::error::{Code, Error};
    Err(Error::new(Code::NOT_SUPPORTED, "this build has no KafkaPublisher")
        .with_hint("Build with: cargo build --release --features kafka"))
}

pub fn redact(init_params: &str) -> String {
    KEYS.redact(init_params)
}
