//! Runs Raft's many tasks as one.
//!
//! A commit passes through several of them. Left to tokio, each hop can wake another thread, which
//! costs a lone client more than all of their work. On a strand they simply follow one another.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use async_task::Runnable;
use openraft::{AsyncRuntime, TokioRuntime};
use tokio::sync::{mpsc, oneshot};

use crate::error::{Code, Error};
use crate::storage::halt;

tokio::task_local! {
    static CURRENT: Strand;
}

#[derive(Clone, Debug)]
pub struct Strand(mpsc::UnboundedSender<Runnable>);

impl Strand {
    /// Nothing on the strand runs but while the future is polled, and that never ends.
    pub fn new() -> (Strand, impl Future<Output = ()>) {
        let (sender, mut woken) = mpsc::unbounded_channel::<Runnable>();
        let run = async move {
            while let Some(task) = woken.recv().await {
                // In a build that unwinds, the server would live on with every write waiting for ever.
                if catch_unwind(AssertUnwindSafe(|| task.run())).is_err() {
                    halt(&Error::new(Code::INTERNAL, "a task of the journal panicked"));
                }
            }
        };
        (Strand(sender.clone()), CURRENT.scope(Strand(sender), run))
    }

    pub fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> async_task::Task<T> {
        let woken = self.0.clone();
        let (runnable, task) = async_task::spawn(work, move |runnable| drop(woken.send(runnable)));
        runnable.schedule();
        task
    }
}

/// Tokio, but a task that is spawned from a strand stays on it.
#[derive(Debug)]
pub struct Runtime(TokioRuntime);

impl AsyncRuntime for Runtime {
    type JoinError = oneshot::error::RecvError;
    type JoinHandle<T: Send + 'static> = oneshot::Receiver<T>;
    type Sleep = <TokioRuntime as AsyncRuntime>::Sleep;
    type Instant = <TokioRuntime as AsyncRuntime>::Instant;
    type TimeoutError = <TokioRuntime as AsyncRuntime>::TimeoutError;
    type Timeout<R, T: Future<Output = R> + Send> = <TokioRuntime as AsyncRuntime>::Timeout<R, T>;
    type ThreadLocalRng = <TokioRuntime as AsyncRuntime>::ThreadLocalRng;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn spawn<T: Future<Output: Send + 'static> + Send + 'static>(work: T) -> oneshot::Receiver<T::Output> {
        let (answer, outcome) = oneshot::channel();
        let work = async move { _ = answer.send(work.await) };
        match CURRENT.try_get() {
            Ok(strand) => strand.run(work).detach(),
            Err(_) => drop(tokio::spawn(work)),
        }
        outcome
    }

    /// A panic ends the process.
    fn is_panic(_: &Self::JoinError) -> bool {
        false
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        TokioRuntime::sleep(duration)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        TokioRuntime::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + Send>(duration: Duration, work: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout(duration, work)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(deadline: Self::Instant, work: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout_at(deadline, work)
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        TokioRuntime::thread_rng()
    }

    fn new(threads: usize) -> Runtime {
        Runtime(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, work: F) -> T {
        self.0.block_on(work)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[tokio::test]
    async fn a_task_that_spends_every_budget_does_not_starve_the_others() {
        let (strand, run) = Strand::new();
        let _running = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(run));
        let _greedy = strand.run(async {
            loop {
                tokio::task::coop::consume_budget().await;
            }
        });
        let others = strand.run(async {
            for number in 0..300 {
                assert_eq!(Runtime::spawn(async move { number }).await, Ok(number));
            }
            Runtime::sleep(Duration::from_millis(1)).await;
        });
        tokio::time::timeout(Duration::from_secs(30), others).await.unwrap();
    }

    #[tokio::test]
    async fn a_panic_ends_the_process() {
        const IS_CHILD: &str = "STRAND_TEST_CHILD";
        if std::env::var_os(IS_CHILD).is_some() {
            let (strand, run) = Strand::new();
            strand.run(async { panic!("a fault") }).detach();
            return drop(tokio::spawn(run).await);
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        let ended = child.arg("strand::tests::a_panic_ends_the_process").env(IS_CHILD, "1").output().unwrap();
        assert_eq!(ended.status.code(), Some(1), "{ended:?}");
    }
}
