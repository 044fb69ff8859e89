//! Alerts for trouble that lasts, and for its end.

use std::time::{Duration, Instant};

use super::Cluster;
use crate::event::now;
use crate::state::{Alert, Command};

const REPEAT_AFTER: Duration = Duration::from_secs(60);

/// One kind of trouble with one subject. It goes to the log and to `SYS.ALERTS`.
pub struct Alarm {
    subject: String,
    kind: &'static str,
    raised: Option<Instant>,
    is_inherited: bool,
}

impl Alarm {
    /// It also notes the recovery from what an earlier run raised, on any member.
    pub fn new(cluster: &Cluster, subject: String, kind: &'static str) -> Alarm {
        Alarm { is_inherited: cluster.state().is_alerted(&subject, kind), subject, kind, raised: None }
    }

    /// Call for as long as the trouble lasts: repeats are a minute apart.
    pub fn raise(&mut self, cluster: &Cluster, message: impl std::fmt::Display) {
        if self.raised.is_none_or(|raised| raised.elapsed() >= REPEAT_AFTER) {
            self.raised = Some(Instant::now());
            tracing::warn!(kind = self.kind, "alert: {}: {message}", self.subject);
            self.record(cluster, message.to_string(), false);
        }
    }

    /// Lets the next [`Alarm::raise`] through at once, for trouble that is news.
    pub fn rearm(&mut self) {
        self.raised = None;
    }

    /// Notes the recovery, if there was trouble.
    pub fn clear(&mut self, cluster: &Cluster) {
        if self.raised.take().is_some() | std::mem::take(&mut self.is_inherited) {
            tracing::info!(kind = self.kind, "{} has recovered", self.subject);
            self.record(cluster, "recovered".into(), true);
        }
    }

    fn record(&self, cluster: &Cluster, message: String, resolved: bool) {
        let (subject, kind) = (self.subject.clone(), self.kind.into());
        // Without a quorum the log line is all there can be.
        drop(cluster.propose(Command::Alert(Alert { time: now(), subject, kind, message, resolved })));
    }
}
