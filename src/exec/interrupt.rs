//! What stops a running statement: its client, its timeout, or the server's shutdown.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::error::{Code, Error, Result};

/// Cancels whatever statement its session is running, and nothing if there is none.
#[derive(Clone, Default)]
pub struct Canceller(Arc<Notify>);

impl Canceller {
    pub fn cancel(&self) {
        self.0.notify_waiters();
    }
}

pub(super) struct Interrupt {
    pub canceller: Canceller,
    pub shutdown: CancellationToken,
}

impl Interrupt {
    /// Drops `work` if it is interrupted. Work that need not wait touches no lock and no timer here.
    pub async fn guard<T>(&self, timeout: Option<Duration>, work: impl Future<Output = Result<T>>) -> Result<T> {
        let canceled = |cause| Err(Error::new(Code::CANCELED, format!("canceling statement due to {cause}")));
        let expiry = timeout.map(tokio::time::sleep);
        tokio::select! {
            biased;
            result = work => result,
            () = self.canceller.0.notified() => canceled("user request"),
            () = self.shutdown.cancelled() => Err(shutting_down()),
            Some(()) = futures::future::OptionFuture::from(expiry) => canceled("statement timeout"),
        }
    }
}

pub fn shutting_down() -> Error {
    Error::new(Code::SHUTTING_DOWN, "terminating connection because the server is shutting down")
}
