//! Where Raft runs.
//!
//! A member that has peers runs it on a thread of its own and applies entries on yet another, so
//! that no long statement or large transaction can hold up heartbeats and cause an election. A lone
//! server has no elections to fear, and saves the hops between threads.

use std::sync::Arc;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::error::Result;

#[derive(Clone)]
pub struct Threads {
    pub raft: Handle,
    /// The runtime that runs statements.
    pub server: Handle,
    /// Dropping the last clone ends Raft's thread, if it has one.
    own_thread: Option<Arc<oneshot::Sender<()>>>,
}

impl Threads {
    pub fn start(has_peers: bool) -> Result<Threads> {
        let server = Handle::current();
        if !has_peers {
            return Ok(Threads { raft: server.clone(), server, own_thread: None });
        }
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (raft, (own_thread, dropped)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::Builder::new().name("raft".into()).spawn(move || runtime.block_on(dropped))?;
        Ok(Threads { raft, server, own_thread: Some(Arc::new(own_thread)) })
    }

    pub fn are_apart(&self) -> bool {
        self.own_thread.is_some()
    }
}

/// Runs `work` off the runtime's threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

/// The outcome of a task, which is withdrawn if this is dropped.
pub async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match tokio_util::task::AbortOnDropHandle::new(task).await.map_err(|failure| failure.try_into_panic()) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
