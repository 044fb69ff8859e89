//! The views of `SYS`. Each is built whole when it is read, and the evaluator of hosted tables does the rest.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::answer::Kind::{Bigint, Boolean, Caseless, Integer, Json, Text, Timestamp};
use super::answer::{Columns, Kind, NULL, row, timestamp};
use super::report::{ListenerReport, SourceReport, source_type};
use super::{joined, show_create};
use crate::catalog::{Catalog, DiskStoreDefinition};
use crate::cluster::Cluster;
use crate::dispatch::control;
use crate::error::{Code, Error, Result};
use crate::event::Row;
use crate::exec::hosted::{Relation, RelationColumn};
use crate::format::event_json;
use crate::listener::Classes;
use crate::sql::{Name, Role, nearest};

pub struct View {
    pub name: &'static str,
    pub purpose: &'static str,
    pub columns: Columns<'static>,
    rows: fn(&Reading) -> Vec<Row>,
}

struct Reading<'a> {
    cluster: &'a Cluster,
    catalog: &'a Catalog,
    role: Role,
}

impl View {
    /// The columns, without rows.
    pub fn heading(&self) -> Relation {
        let column = |&(name, kind): &(&str, Kind)| RelationColumn {
            name: name.into(),
            ignore_case: kind == Caseless,
            type_oid: kind.oid(),
        };
        Relation { columns: self.columns.iter().map(column).collect(), rows: Vec::new() }
    }

    pub fn read(&self, cluster: &Cluster, role: Role) -> Relation {
        Relation {
            rows: (self.rows)(&Reading { cluster, catalog: &cluster.state().catalog(), role }),
            ..self.heading()
        }
    }
}

pub fn find(name: &str) -> Result<&'static View> {
    VIEWS.iter().find(|view| view.name == name).ok_or_else(|| {
        let hint = match nearest(name, VIEWS.iter().map(|view| view.name)) {
            Some(name) => format!("Did you mean sys.{name}?"),
            None => "SHOW TABLES IN SYS lists the views.".into(),
        };
        Error::new(Code::UNDEFINED_TABLE, format!("relation \"sys.{name}\" does not exist")).with_hint(hint)
    })
}

pub const VIEWS: &[View] = &[
    View {
        name: "alerts",
        purpose: "Recent trouble and its remedy, oldest first",
        columns: &[
            ("raised_at", Timestamp),
            ("subject", Caseless),
            ("kind", Text),
            ("message", Text),
            ("resolved", Boolean),
        ],
        rows: alerts,
    },
    View {
        name: "asynceventlisteners",
        purpose: "The definitions of listeners",
        columns: &[
            ("id", Caseless),
            ("listener_class", Text),
            ("server_groups", Caseless),
            ("manual_start", Boolean),
            ("batch_conflation", Boolean),
            ("batch_size", Integer),
            ("batch_time_interval", Integer),
            ("is_persistence", Boolean),
            ("disk_store_name", Caseless),
            ("max_queue_memory", Integer),
            ("alert_threshold", Integer),
            ("is_started", Boolean),
            ("init_params", Text),
            ("disk_synchronous", Boolean),
        ],
        rows: listeners,
    },
    View {
        name: "failed_events",
        purpose: "Parked events, with their errors",
        columns: &[
            ("listener", Caseless),
            ("sequence", Bigint),
            ("table_name", Text),
            ("change_op", Text),
            ("key", Json),
            ("before_image", Json),
            ("after_image", Json),
            ("sqlstate", Text),
            ("error", Text),
            ("parked_at", Timestamp),
        ],
        rows: failed_events,
    },
    View {
        name: "mappings",
        purpose: "What MAPPINGS and OPTIONS define",
        columns: &[
            ("listener", Caseless),
            ("kind", Text),
            ("source", Caseless),
            ("topic", Text),
            ("subject", Text),
            ("alias", Text),
            ("namespace", Text),
            ("target_table", Text),
            ("definition", Text),
        ],
        rows: mappings,
    },
    View {
        name: "members",
        purpose: "The members of the cluster",
        columns: &[
            ("id", Caseless),
            ("status", Caseless),
            ("servergroups", Caseless),
            ("is_leader", Boolean),
            ("host", Text),
            ("pid", Integer),
            ("netservers", Text),
            ("peer_address", Text),
        ],
        rows: members,
    },
    View {
        name: "pending_transactions",
        purpose: "An event table's XIDs in doubt",
        columns: &[("source", Caseless), ("xid", Text), ("events", Bigint)],
        rows: pending_transactions,
    },
    View {
        name: "queues",
        purpose: "Each listener's state, backlog and last error",
        columns: &[
            ("listener", Caseless),
            ("state", Text),
            ("primary_member", Caseless),
            ("secondaries", Caseless),
            ("queued", Bigint),
            ("memory_bytes", Bigint),
            ("disk_bytes", Bigint),
            ("oldest_ms", Bigint),
            ("delivered", Bigint),
            ("conflated", Bigint),
            ("parked", Bigint),
            ("lost", Bigint),
            ("last_error", Text),
        ],
        rows: queues,
    },
    View {
        name: "source_tables",
        purpose: "Each captured table's state and the progress of its copy",
        columns: &[
            ("source", Caseless),
            ("table_name", Text),
            ("state", Text),
            ("rows_copied", Bigint),
            ("estimated_rows", Bigint),
            ("percent", Integer),
            ("seconds_left", Bigint),
            ("copy_for", Caseless),
            ("last_error", Text),
        ],
        rows: source_tables,
    },
    View {
        name: "sources",
        purpose: "Each source's state, lag and last error",
        columns: &[
            ("name", Caseless),
            ("source_type", Text),
            ("state", Text),
            ("member", Caseless),
            ("lag_bytes", Bigint),
            ("retained_wal_bytes", Bigint),
            ("last_error", Text),
        ],
        rows: sources,
    },
    View {
        name: "sysdiskstores",
        purpose: "Disk stores, and how full they are on this member",
        columns: &[
            ("name", Caseless),
            ("maxlogsize", Bigint),
            ("autocompact", Text),
            ("allowforcecompaction", Text),
            ("compactionthreshold", Integer),
            ("timeinterval", Bigint),
            ("writebuffersize", Integer),
            ("queuesize", Integer),
            ("dir_path_size", Text),
            ("percent_full", Integer),
        ],
        rows: disk_stores,
    },
    View {
        name: "systables",
        purpose: "Hosted tables and their listeners",
        columns: &[
            ("tableid", Bigint),
            ("tablename", Caseless),
            ("tabletype", Text),
            ("tableschemaname", Caseless),
            ("datapolicy", Text),
            ("evictionattrs", Text),
            ("asynclisteners", Caseless),
            ("gatewayenabled", Boolean),
        ],
        rows: tables,
    },
    View { name: "users", purpose: "Users and their roles", columns: &[("name", Text), ("role", Text)], rows: users },
];

/// Joined by commas, as GemFire XD shows them, or NULL for none.
pub fn name_list<'a>(names: impl IntoIterator<Item = &'a Name>) -> Option<String> {
    Some(joined(names, ",")).filter(|list| !list.is_empty())
}

fn alerts(reading: &Reading) -> Vec<Row> {
    let alerts = reading.cluster.state().alerts().into_iter();
    alerts.map(|alert| row![timestamp(alert.time), alert.subject, alert.kind, alert.message, alert.resolved]).collect()
}

fn listeners(reading: &Reading) -> Vec<Row> {
    let rows = reading.catalog.listeners.values().map(|listener| {
        let options = &listener.options;
        row![
            listener.name,
            listener.class_name,
            name_list(&listener.groups),
            options.manual_start,
            options.conflation,
            options.batch_size,
            options.batch_interval_ms,
            options.persistent,
            options.disk_store,
            options.max_queue_memory_mb,
            options.alert_threshold_ms,
            listener.started,
            Classes::redact(listener),
            options.disk_synchronous,
        ]
    });
    rows.collect()
}

/// Only an admin sees the images, since they are the users' data.
fn failed_events(reading: &Reading) -> Vec<Row> {
    let mut rows = Vec::new();
    for listener in reading.catalog.listeners.values() {
        for parked in reading.cluster.state().parked(listener.id) {
            let event = control::parked_event(reading.catalog, &parked);
            let json = event_json(&event);
            let fields: HashMap<&str, &RawValue> = serde_json::from_str(&json).expect("an event is a JSON object");
            let field = |name: &str| Some(fields[name].get()).filter(|&text| text != "null");
            let image = |name| field(name).filter(|_| reading.role == Role::Admin);
            rows.push(row![
                listener.name,
                parked.sequence,
                event.schema().table,
                event.op().letter(),
                field("key"),
                image("before_image"),
                image("after_image"),
                parked.error.code.as_str(),
                parked.error,
                timestamp(parked.time),
            ]);
        }
    }
    rows
}

fn mappings(reading: &Reading) -> Vec<Row> {
    let mut rows = Vec::new();
    for (listener, mappings) in &reading.catalog.mappings {
        rows.extend(mappings.entries().into_iter().map(|entry| {
            let (source, clauses, text) = (entry.source.to_string(), &entry.clauses, show_create::entry(entry));
            row![
                listener,
                "source",
                source,
                clauses.topic,
                clauses.subject,
                clauses.alias,
                clauses.namespace,
                clauses.table,
                text
            ]
        }));
        let exit = mappings.exit.as_deref().map(show_create::exit);
        rows.extend(exit.map(|text| row![listener, "exit", NULL, NULL, NULL, NULL, NULL, NULL, text]));
        let (options, namespace) = (show_create::options(&mappings.options), &mappings.options.namespace);
        rows.extend(options.map(|text| row![listener, "options", NULL, NULL, NULL, NULL, namespace, NULL, text]));
    }
    rows
}

fn members(reading: &Reading) -> Vec<Row> {
    let rows = reading.cluster.members().into_iter().map(|it| {
        row![
            it.name,
            it.status,
            name_list(&it.groups),
            it.is_leader,
            it.host,
            it.pid,
            it.client_address,
            it.peer_address
        ]
    });
    rows.collect()
}

fn pending_transactions(reading: &Reading) -> Vec<Row> {
    let rows = reading.catalog.sources.values().flat_map(|source| {
        let pending = reading.cluster.state().source_progress(source.id).status.pending_transactions;
        pending.into_iter().map(|(xid, events)| row![source.name, xid, events])
    });
    rows.collect()
}

fn queues(reading: &Reading) -> Vec<Row> {
    let rows = ListenerReport::all(reading.cluster, reading.catalog).into_iter().map(|report| {
        let queue = &report.queue;
        row![
            report.definition.name,
            report.state,
            report.primary,
            name_list(&report.secondaries),
            queue.queued,
            queue.memory_bytes,
            queue.disk_bytes,
            report.oldest_ms,
            queue.delivered,
            queue.conflated,
            queue.parked,
            queue.lost,
            report.last_error,
        ]
    });
    rows.collect()
}

fn source_tables(reading: &Reading) -> Vec<Row> {
    let mut rows = Vec::new();
    for SourceReport { definition, tables, .. } in SourceReport::all(reading.cluster, reading.catalog) {
        rows.extend(tables.iter().map(|table| {
            row![
                definition.name,
                table.name,
                table.state,
                table.copy.map(|copy| copy.rows),
                table.copy.map(|copy| copy.estimated_rows),
                table.percent(),
                table.copy.and_then(|copy| copy.seconds_left),
                name_list(&table.owed_to),
                table.error,
            ]
        }));
    }
    rows
}

fn sources(reading: &Reading) -> Vec<Row> {
    let rows = SourceReport::all(reading.cluster, reading.catalog).into_iter().map(|report| {
        let (kind, status) = (source_type(&report.definition), &report.status);
        let name = &report.definition.name;
        row![name, kind, report.state, report.member, status.lag_bytes, status.retained_wal_bytes, status.last_error]
    });
    rows.collect()
}

fn disk_stores(reading: &Reading) -> Vec<Row> {
    let (default, state) = (DiskStoreDefinition::default(), reading.cluster.state());
    let usage = state.store_usage();
    let stores = std::iter::once(&default).chain(reading.catalog.disk_stores.values().map(|store| &**store));
    let rows = stores.map(|store| {
        let directories = store.directories.iter().map(|directory| {
            format!("{}{}", directory.path.display(), directory.limit_mb.map_or(String::new(), |mb| format!("({mb})")))
        });
        row![
            store.name,
            store.max_log_size_mb,
            store.auto_compact.to_string(),
            store.allow_force_compaction.to_string(),
            store.compaction_threshold,
            store.time_interval_ms,
            store.write_buffer_size,
            store.queue_size,
            if store.directories.is_empty() {
                state.data_dir().display().to_string()
            } else {
                joined(directories, ",")
            },
            usage.iter().find(|(name, _)| *name == store.name).map(|(_, percent)| percent),
        ]
    });
    rows.collect()
}

fn tables(reading: &Reading) -> Vec<Row> {
    let rows = reading.catalog.tables.values().map(|table| {
        let (name, listeners) = (&table.name, name_list(&table.listeners));
        let eviction = table.max_rows.map(|rows| format!("LRUCOUNT {rows} EVICTACTION DESTROY"));
        row![table.id, name.name, "T", name.schema, "PERSISTENT_REPLICATE", eviction, listeners, listeners.is_some()]
    });
    rows.collect()
}

fn users(reading: &Reading) -> Vec<Row> {
    reading.catalog.users.values().map(|user| row![user.name, user.role.name()]).collect()
}
