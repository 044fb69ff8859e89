//! `/metrics`, in Prometheus's text format.
//!
//! The figures of listeners and sources come from the journal, so every member reports the same.

use std::fmt::Display;

use crate::cluster::Cluster;
use crate::exec::admin::joined;
use crate::exec::admin::report::{ListenerReport, SourceReport};

/// A name that ends in `_total` is a counter, and any other a gauge.
type Metric<R> = (&'static str, &'static str, fn(&R) -> Option<f64>);

const LISTENERS: &[Metric<ListenerReport>] = &[
    ("listener_queued_events", "Events that wait.", |it| Some(it.queue.queued as f64)),
    ("listener_oldest_event_age_seconds", "Age of the oldest event that waits.", |it| Some(it.oldest_ms as f64 / 1e3)),
    ("listener_memory_bytes", "Waiting events in this member's memory.", |it| Some(it.queue.memory_bytes as f64)),
    ("listener_disk_bytes", "Waiting events in this member's disk store.", |it| Some(it.queue.disk_bytes as f64)),
    ("listener_parked_events", "Events in SYS.FAILED_EVENTS.", |it| Some(it.queue.parked as f64)),
    ("listener_delivered_events_total", "Events that the target has taken.", |it| Some(it.queue.delivered as f64)),
    ("listener_conflated_events_total", "Updates merged into a later one.", |it| Some(it.queue.conflated as f64)),
    ("listener_lost_events_total", "Events abandoned, and never delivered.", |it| Some(it.queue.lost as f64)),
    ("listener_secondaries", "Live members that could take over.", |it| Some(it.secondaries.len() as f64)),
];

const SOURCES: &[Metric<SourceReport>] = &[
    ("source_lag_bytes", "WAL that is not yet captured.", |it| it.status.lag_bytes.map(|bytes| bytes as f64)),
    ("source_retained_wal_bytes", "WAL that the slot keeps.", |it| {
        it.status.retained_wal_bytes.map(|bytes| bytes as f64)
    }),
    ("source_tables", "Tables that are captured.", |it| Some(it.definition.tables.len() as f64)),
    ("source_tables_to_copy", "Tables whose existing rows a listener is owed.", |it| {
        Some(it.tables.iter().filter(|table| !table.owed_to.is_empty()).count() as f64)
    }),
    ("source_refused_tables", "Tables that match and cannot be captured.", |it| {
        Some(it.status.refused_tables.len() as f64)
    }),
];

pub fn render(cluster: &Cluster) -> String {
    let (state, mut out) = (cluster.state(), Exposition::default());
    let (catalog, members) = (state.catalog(), cluster.members());

    let identity = labels(&[("version", &env!("CARGO_PKG_VERSION")), ("member", cluster.name())]);
    out.family("build_info", "This member's name and version.", [(identity, 1.0)]);
    out.family(
        "ready",
        "Whether this member is in touch with a quorum.",
        [(String::new(), f64::from(cluster.is_ready()))],
    );
    let up = members.iter().map(|it| (labels(&[("member", &it.name)]), f64::from(it.status == "RUNNING")));
    out.family("member_up", "Whether a member is running, as this one sees it.", up);
    let leads = members.iter().map(|it| (labels(&[("member", &it.name)]), f64::from(it.is_leader)));
    out.family("member_leader", "Whether a member orders the journal.", leads);
    let usage =
        state.store_usage().into_iter().map(|(name, percent)| (labels(&[("store", &name)]), percent as f64 / 100.0));
    out.family("disk_store_usage_ratio", "How full a disk store is on this member.", usage);
    let hosted_bytes = state.tables().bytes() as f64;
    out.family("hosted_table_bytes", "Memory that hosted rows take.", [(String::new(), hosted_bytes)]);

    let listeners = ListenerReport::all(cluster, &catalog);
    out.of_each(
        "listener",
        &listeners,
        |it| (it.definition.name.as_str(), it.state),
        ListenerReport::STATES,
        LISTENERS,
    );
    let primaries = listeners
        .iter()
        .filter_map(|it| Some((labels(&[("listener", &it.definition.name), ("member", it.primary.as_ref()?)]), 1.0)));
    out.family("listener_primary_info", "The member that delivers.", primaries);

    let sources = SourceReport::all(cluster, &catalog);
    out.of_each("source", &sources, |it| (it.definition.name.as_str(), it.state), SourceReport::STATES, SOURCES);
    out.0
}

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP aftercommit_{name} {help}\n# TYPE aftercommit_{name} {kind}\n");
        self.0.extend(samples.into_iter().map(|(labels, value)| format!("aftercommit_{name}{labels} {value}\n")));
    }

    fn of_each<R>(
        &mut self,
        kind: &str,
        reports: &[R],
        name_and_state: fn(&R) -> (&str, &str),
        states: [&str; 4],
        metrics: &[Metric<R>],
    ) {
        let in_state = reports.iter().map(name_and_state).flat_map(|(name, current)| {
            states.map(|state| (labels(&[(kind, &name), ("state", &state)]), f64::from(state == current)))
        });
        self.family(&format!("{kind}_state"), &format!("1 for the state that the {kind} is in."), in_state);
        for (name, help, value) in metrics {
            let samples = reports.iter().filter_map(|it| Some((labels(&[(kind, &name_and_state(it).0)]), value(it)?)));
            self.family(name, help, samples);
        }
    }
}

fn labels(pairs: &[(&str, &dyn Display)]) -> String {
    let escape = |value: String| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!(
        "{{{}}}",
        joined(pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value.to_string()))), ",")
    )
}
