//! `CREATE`, `ALTER` and `DROP ASYNCEVENTLISTENER`.

use std::sync::Arc;

use super::{Admin, check_groups, joined, stores, taken};
use crate::catalog::{Catalog, ListenerDefinition, ListenerOptions, default_group};
use crate::cluster::Cluster;
use crate::connect::postgres::quote_literal;
use crate::dispatch::{checked, control};
use crate::error::{Code, Error, Result};
use crate::exec::Notice;
use crate::sql::Name;
use crate::sql::admin::{ListenerOption, Settings};

impl Admin {
    pub(super) async fn create_listener(
        &mut self,
        name: &Name,
        class_name: &str,
        settings: &Settings<ListenerOption>,
    ) -> Result<()> {
        let edit = |catalog: &mut Catalog| {
            if catalog.listeners.contains_key(name) {
                return Err(taken("listener", name));
            }
            let blank = ListenerDefinition {
                id: catalog.new_id(),
                name: name.clone(),
                class_name: class_name.trim().to_owned(),
                init_params: String::new(),
                options: ListenerOptions::default(),
                groups: [default_group()].into(),
                started: false,
                starts: 0,
            };
            catalog.listeners.insert(name.clone(), Arc::new(blank));
            let notices = self.configure(catalog, name, settings)?;
            Ok((catalog.listener(name)?.clone(), notices))
        };
        let (listener, notices) = self.cluster.define(checked(&self.classes, edit)).await?;
        self.notices.extend(notices);
        self.warn_of_hidden_values(settings.init_params.as_deref());
        if listener.options.manual_start {
            let notice = Error::new(Code::NOTICE, format!("listener \"{name}\" queues events, and is not started"));
            let call = format!("CALL SYS.START_ASYNC_EVENT_LISTENER({});", quote_literal(name.as_str()));
            self.notices.push(notice.with_hint(format!("Start it with {call}")));
            return Ok(());
        }
        // In a task of its own, so that a client that gives up leaves no half of the statement behind.
        let started = tokio::spawn(start_or_remove(self.cluster.clone(), listener)).await;
        started.map_err(|cause| Error::new(Code::INTERNAL, cause.to_string()))?
    }

    pub(super) async fn alter_listener(&mut self, name: &Name, settings: &Settings<ListenerOption>) -> Result<()> {
        if settings.options.iter().any(|option| matches!(option, ListenerOption::ManualStart(_))) {
            return Err(Error::new(Code::INVALID_PARAMETER, "MANUALSTART only says what CREATE does")
                .with_hint("Call SYS.START_ASYNC_EVENT_LISTENER or SYS.STOP_ASYNC_EVENT_LISTENER."));
        }
        let edit = |catalog: &mut Catalog| self.configure(catalog, name, settings);
        let notices = self.cluster.define(checked(&self.classes, edit)).await?;
        self.notices.extend(notices);
        self.warn_of_hidden_values(settings.init_params.as_deref());
        Ok(())
    }

    pub(super) async fn drop_listener(&mut self, name: &Name, cascade: bool) -> Result<()> {
        let edit = |catalog: &mut Catalog| {
            let ties = ties(&self.cluster, catalog, name)?;
            if !ties.is_empty() && !cascade {
                return Err(Error::new(Code::DEPENDENT_OBJECTS, format!("cannot drop listener \"{name}\""))
                    .with_detail(format!("It has {}.", joined(ties, ", ")))
                    .with_hint("Detach it and let it drain, or add CASCADE to detach it and abandon its events."));
            }
            remove(catalog, name);
            Ok(ties)
        };
        let ties = self.cluster.define(edit).await?;
        if !ties.is_empty() {
            let message = format!("listener \"{name}\" is dropped; it had {}", joined(ties, ", "));
            tracing::warn!("{message}");
            self.notice(message);
        }
        Ok(())
    }

    /// Applies what was given, and checks the result.
    fn configure(
        &self,
        catalog: &mut Catalog,
        name: &Name,
        settings: &Settings<ListenerOption>,
    ) -> Result<Vec<Notice>> {
        let mut listener = ListenerDefinition::clone(catalog.listener(name)?);
        for option in &settings.options {
            set(&mut listener.options, option, catalog)?;
        }
        if let Some(groups) = &settings.groups {
            check_groups(catalog, groups)?;
            listener.groups = groups.clone();
        }
        let mut notices = Vec::new();
        if let Some(init_params) = &settings.init_params {
            listener.init_params = init_params.clone();
            notices = self.check_class(catalog, &listener)?;
        }
        *catalog.listener_mut(name)? = listener;
        Ok(notices)
    }

    /// A member outside the listener's groups need not have its program, files or variables.
    fn check_class(&self, catalog: &Catalog, listener: &ListenerDefinition) -> Result<Vec<Notice>> {
        let error = match self.classes.create(&self.classes.setup(catalog, listener, 0)) {
            Ok(made) => return Ok(made.traits().notices),
            Err(error) => error,
        };
        let member = catalog.members.get(self.cluster.name());
        let runs_elsewhere = member.is_some_and(|member| member.groups.is_disjoint(&listener.groups));
        if !runs_elsewhere || ![Code::UNDEFINED_FILE, Code::UNDEFINED_OBJECT].contains(&error.code) {
            return Err(error);
        }
        let message = format!("not checked on member {}: {}", self.cluster.name(), error.message);
        Ok(vec![Error::new(Code::WARNING, message).with_hint("The member that starts the listener will check it.")])
    }
}

fn set(options: &mut ListenerOptions, option: &ListenerOption, catalog: &Catalog) -> Result<()> {
    match option {
        ListenerOption::ManualStart(manual) => options.manual_start = *manual,
        ListenerOption::Conflation(conflation) => options.conflation = *conflation,
        ListenerOption::BatchSize(events) => options.batch_size = *events,
        ListenerOption::BatchInterval(ms) => options.batch_interval_ms = *ms,
        ListenerOption::Persistent(persistent) => options.persistent = *persistent,
        ListenerOption::DiskStore(name) if stores::is_default(name) => options.disk_store = None,
        ListenerOption::DiskStore(name) => options.disk_store = Some(stores::find(catalog, name)?.name.clone()),
        ListenerOption::MaxQueueMemory(mb) => options.max_queue_memory_mb = *mb,
        ListenerOption::AlertThreshold(ms) => options.alert_threshold_ms = *ms,
        ListenerOption::DiskSynchronous(synchronous) => options.disk_synchronous = *synchronous,
        ListenerOption::Include(patterns) => options.filter.include = patterns.clone(),
        ListenerOption::Exclude(patterns) => options.filter.exclude = patterns.clone(),
        ListenerOption::Snapshot(snapshot) => options.snapshot = Some(*snapshot),
        ListenerOption::MaxRetryAttempts(attempts) => options.max_retry_attempts = *attempts,
        ListenerOption::Serial => {}
    }
    Ok(())
}

async fn start_or_remove(cluster: Arc<Cluster>, listener: Arc<ListenerDefinition>) -> Result<()> {
    let name = &listener.name;
    let Err(failure) = control::start(&cluster, name).await else { return Ok(()) };
    let undo = |catalog: &mut Catalog| {
        // Another connection may have attached it meanwhile, and its events must not be lost.
        let is_unused = catalog.listener(name)?.id == listener.id && ties(&cluster, catalog, name)?.is_empty();
        if is_unused {
            remove(catalog, name);
        }
        Ok(is_unused)
    };
    match cluster.define(undo).await {
        Ok(true) => Err(failure),
        _ => Err(failure.context(format!("listener \"{name}\" was created, but did not start"))),
    }
}

/// What dropping a listener would cut off or lose, in words.
fn ties(cluster: &Cluster, catalog: &Catalog, name: &Name) -> Result<Vec<String>> {
    let queue = cluster.state().queue_summary(catalog.listener(name)?.id).unwrap_or_default();
    let tables = catalog.tables.values().filter(|table| table.listeners.contains(name));
    let counts = [(queue.queued, "undelivered"), (queue.parked, "parked")].into_iter().filter(|&(count, _)| count > 0);
    Ok((tables.map(|table| format!("table {}", table.name)))
        .chain(catalog.sources_of(name).map(|source| format!("source {}", source.name)))
        .chain(counts.map(|(count, kind)| format!("{count} {kind} event{}", if count == 1 { "" } else { "s" })))
        .collect())
}

fn remove(catalog: &mut Catalog, name: &Name) {
    let Catalog { tables, sources, .. } = catalog.clone();
    for table in tables.values().filter(|table| table.listeners.contains(name)) {
        Arc::make_mut(&mut catalog.tables[&table.name]).listeners.remove(name);
    }
    for source in sources.values().filter(|source| source.listeners.contains(name)) {
        Arc::make_mut(&mut catalog.sources[&source.name]).listeners.remove(name);
    }
    catalog.mappings.remove(&Some(name.clone()));
    if let Some(listener) = catalog.listeners.remove(name) {
        catalog.placements.remove(&listener.id);
    }
}
