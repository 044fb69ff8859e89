//! Runs Raft's many tasks as one.
//!
//! A commit passes through several of them. Left to tokio, each hop can wake another thread, which
//! costs a lone client more than all of their work. On a strand they simply follow one another.

use std::time::Duration;

use async_task::Runnable;
use openraft::{AsyncRuntime, TokioRuntime};
use tokio::sync::{mpsc, oneshot};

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
                task.run();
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
