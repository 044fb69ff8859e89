//! Work that cannot be withdrawn, without the hops between tasks that spawning it would cost.

use futures::future::BoxFuture;
use tokio::runtime::Handle;

use crate::error::Result;

/// Runs `work` in place. If this is dropped once it has begun, a task of its own finishes it.
pub async fn to_the_end(work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    let mut unfinished = Unfinished(None);
    let outcome = unfinished.0.insert(Box::pin(work)).await;
    unfinished.0 = None;
    outcome
}

struct Unfinished(Option<BoxFuture<'static, Result<()>>>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(work) = self.0.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}
