//! The last few minutes of each listener and source, for the charts. Kept in memory, by each member.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::MissedTickBehavior;

use crate::catalog::Id;
use crate::cluster::Cluster;

const PERIOD: Duration = Duration::from_secs(1);
pub const SAMPLES: usize = 300;

#[derive(Default)]
pub struct History(Mutex<BTreeMap<Id, VecDeque<Sample>>>);

#[derive(Clone, Copy)]
struct Sample {
    time: Instant,
    /// A queue's events, or a source's lag in bytes.
    backlog: u64,
    delivered: u64,
}

impl History {
    /// Never returns.
    pub async fn record(&self, cluster: &Cluster) {
        let mut ticks = tokio::time::interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let (state, time) = (cluster.state(), Instant::now());
            let catalog = state.catalog();
            let listeners = catalog.listeners.values().map(|listener| {
                let queue = state.queue_summary(listener.id).unwrap_or_default();
                (listener.id, Sample { time, backlog: queue.queued, delivered: queue.delivered })
            });
            let sources = catalog.sources.values().map(|source| {
                let lag = state.source_progress(source.id).status.lag_bytes;
                (source.id, Sample { time, backlog: lag.unwrap_or_default(), delivered: 0 })
            });
            self.add(listeners.chain(sources).collect());
        }
    }

    /// Forgets whatever has no sample among these.
    fn add(&self, latest: BTreeMap<Id, Sample>) {
        let mut all = self.0.lock();
        all.retain(|id, _| latest.contains_key(id));
        for (id, sample) in latest {
            let samples = all.entry(id).or_default();
            if samples.len() == SAMPLES {
                samples.pop_front();
            }
            samples.push_back(sample);
        }
    }

    pub fn backlog(&self, id: Id) -> Vec<u64> {
        self.samples(id).iter().map(|sample| sample.backlog).collect()
    }

    /// Events a second. Each figure covers a few samples, since batches leave at their own pace.
    pub fn throughput(&self, id: Id) -> Vec<u64> {
        let samples = self.samples(id);
        let rate = |index: usize| {
            let (earlier, later) = (samples[index.saturating_sub(3)], samples[index]);
            (later.delivered.saturating_sub(earlier.delivered) as f64 / (later.time - earlier.time).as_secs_f64())
                .round()
        };
        (1..samples.len()).map(|index| rate(index) as u64).collect()
    }

    fn samples(&self, id: Id) -> VecDeque<Sample> {
        self.0.lock().get(&id).cloned().unwrap_or_default()
    }
}
