//! Parameters, secrets and outbound connections.
//!
//! Nothing here puts a password in an error or a `Debug` form. Parameter lists get mistyped, so
//! any text of unknown meaning is treated as if it could be one.

pub mod mysql;
mod params;
mod parts;
pub mod postgres;
pub mod secret;
#[cfg(test)]
mod tests;
pub mod tls;
mod url;

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

pub use self::params::{Login, Params, choose, expand, parse_boolean, read_small_file};
pub use self::parts::Keys;
pub use self::url::{Host, Url, redact_url};
use crate::error::{Code, Error};

/// Stands for a value that may be secret.
pub const HIDDEN: &str = "***";

/// For each host, unless the URL says otherwise.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a connection is silent before TCP probes it.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// A socket, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A parameter or setting that cannot be used.
pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::INVALID_PARAMETER, message)
}

pub fn timed_out(limit: Duration) -> Error {
    Error::new(Code::CANNOT_CONNECT, format!("no answer within {} s", limit.as_secs_f32()))
}

/// The message of an error and of all that caused it.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// One error for the hosts of a URL: the first one's, with the others' as its detail.
pub fn all_failed(mut failures: Vec<Error>) -> Error {
    let first = failures.remove(0);
    let others: Vec<_> = failures.iter().map(|error| error.message.as_str()).collect();
    if others.is_empty() { first } else { first.with_detail(others.join("; ")) }
}
