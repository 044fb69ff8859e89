//! How fast a copy may go, and how far it has come.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::catalog::Id;
use crate::event::{BlockBuilder, Schema, TableName};
use crate::source::Run;
use crate::state::CopyProgress;

/// How far a copy runs ahead of a listener's target.
pub const WINDOW_BYTES: u64 = 16 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long a listener that takes nothing may hold up the others. It is then copied for by itself.
const SHARED_PATIENCE: Duration = Duration::from_secs(5);
/// How long it may hold a snapshot open, which keeps the source from vacuuming.
pub const PATIENCE: Duration = Duration::from_secs(300);
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// Holds a copy to the pace of its listeners, and lets go of those that cannot go on.
pub struct Pacer<'a> {
    run: &'a Run,
    /// Each listener, with the count of events that it must have handled to earn a block beyond the window.
    takers: Vec<(Id, u64)>,
}

impl<'a> Pacer<'a> {
    pub fn new(run: &'a Run, listeners: &[Id]) -> Pacer<'a> {
        Pacer { run, takers: listeners.iter().map(|&id| (id, 0)).collect() }
    }

    /// Those that still take part.
    pub fn listeners(&self) -> Vec<Id> {
        self.takers.iter().map(|&(id, _)| id).collect()
    }

    /// Returns the listeners that still take part, once each has room for a block of `rows`.
    pub async fn wait_for_room(&mut self, schema: &Schema, rows: u64) -> Vec<Id> {
        let (state, started) = (self.run.cluster.state(), Instant::now());
        loop {
            let (catalog, wanted) = (state.catalog(), state.wanted_copies(self.run.id));
            let mut ready = Vec::new();
            self.takers.retain(|&(id, due)| {
                let listener = catalog.listeners.values().find(|listener| listener.id == id && listener.started);
                let is_begun =
                    wanted.iter().any(|copy| copy.listener == id && copy.table == schema.table && copy.begun);
                let Some((listener, queue)) = listener.filter(|_| is_begun).zip(state.queue_summary(id)) else {
                    return false;
                };
                // Held changes may fill the store, and only the end of the copy lets them out.
                let is_starved = queue.deliverable_bytes < BlockBuilder::FULL as u64 && !schema.key.is_empty();
                let stores = (!is_starved).then_some(&listener.name);
                // Where other tables keep the window full, the copy gets half of what the target takes.
                let handled = queue.delivered + queue.conflated;
                let has_room = queue.deliverable_bytes < WINDOW_BYTES || handled >= due;
                if has_room && state.admit(stores, BlockBuilder::FULL as u64).is_ok() {
                    ready.push((id, handled + 2 * rows));
                }
                true
            });
            let patience = if ready.is_empty() { PATIENCE } else { SHARED_PATIENCE };
            if ready.len() == self.takers.len() || started.elapsed() >= patience {
                self.takers = ready;
                return self.listeners();
            }
            sleep((started.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }
}

/// Shows a table's progress in the status and the log.
pub struct Meter<'a> {
    run: &'a Run,
    table: &'a TableName,
    estimated_rows: u64,
    rows: u64,
    started: Instant,
    logged: Instant,
}

impl<'a> Meter<'a> {
    pub fn start(run: &'a Run, table: &'a TableName, estimated_rows: u64) -> Meter<'a> {
        tracing::info!("source {}: copying {table}, about {estimated_rows} rows", run.name);
        let mut meter = Meter { run, table, estimated_rows, rows: 0, started: Instant::now(), logged: Instant::now() };
        meter.count(0);
        meter
    }

    pub fn count(&mut self, rows: u64) {
        self.rows += rows;
        let (table, rows, estimated_rows) = (self.table, self.rows, self.estimated_rows.max(self.rows));
        let share_left = (estimated_rows - rows) as f64 / rows as f64;
        let seconds_left = (rows > 0).then(|| (self.started.elapsed().as_secs_f64() * share_left).ceil() as u64);
        let progress = CopyProgress { rows, estimated_rows, seconds_left };
        self.run.update_status(|status| _ = status.copies.insert(table.clone(), progress));
        if let Some(seconds) = seconds_left.filter(|_| self.logged.elapsed() >= LOG_PERIOD) {
            self.logged = Instant::now();
            let percent = rows * 100 / estimated_rows;
            tracing::info!(
                "source {}: copying {table}: {rows} rows, {percent}%, about {seconds} s left",
                self.run.name
            );
        }
    }

    pub fn finish(self) {
        let seconds = self.started.elapsed().as_secs_f64();
        tracing::info!("source {}: copied {}: {} rows in {seconds:.1} s", self.run.name, self.table, self.rows);
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.run.update_status(|status| _ = status.copies.remove(self.table));
    }
}
