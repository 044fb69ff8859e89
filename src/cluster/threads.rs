//! Where Raft runs.
//!
//! A member that has peers runs its strand on a thread of its own and applies entries on yet another,
//! so that no long statement or large transaction can hold up heartbeats and cause an election. A lone
//! server has no elections to fear, and saves the hops between threads.

use std::sync::Arc;

use futures::future::select;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::strand::Strand;
use crate::error::Result;

#[derive(Clone)]
pub struct Threads {
    pub raft: Strand,
    /// The runtime that runs statements.
    pub server: Handle,
    pub are_apart: bool,
    /// Dropping the last clone ends the strand.
    _alive: Arc<oneshot::Sender<()>>,
}

impl Threads {
    pub fn start(has_peers: bool) -> Result<Threads> {
        let ((raft, strand), (alive, dropped)) = (Strand::new(), oneshot::channel());
        let run = async { drop(select(Box::pin(strand), dropped).await) };
        if has_peers {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            std::thread::Builder::new().name("raft".into()).spawn(move || runtime.block_on(run))?;
        } else {
            tokio::spawn(run);
        }
        Ok(Threads { raft, server: Handle::current(), are_apart: has_peers, _alive: Arc::new(alive) })
    }
}

/// Runs `work` off the runtime's threads. It is withdrawn if this is dropped before it has begun.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match AbortOnDropHandle::new(spawn_blocking(work)).await.map_err(|failure| failure.try_into_panic()) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
