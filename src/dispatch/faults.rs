//! Finds the mappings that cannot work, without waiting for an event.
//!
//! A statement that would bring a fault about is refused. One that comes from elsewhere (a table at a
//! source, the exit, a file of parameters) is alerted by the listener's primary. Both look only at
//! what an edit has touched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::mapping::Mapping;
use super::router::{Router, named_clauses};
use crate::catalog::{Catalog, Class, Id, ListenerDefinition, MappingEntry, MappingPart, changes};
use crate::cluster::{Alarm, Cluster, next_look};
use crate::error::{Error, Result};
use crate::event::SchemaId;
use crate::listener::{Classes, TopicTemplate, Traits};
use crate::sql::{Name, Pattern};

/// A fault may end without an edit, as when the exit is corrected.
const RECHECK_PERIOD: Duration = Duration::from_secs(5);

/// Makes an edit refuse to give a known table a mapping that cannot work. A fault that was there
/// before, as after a change at a source, stands in the way of no edit.
pub fn checked<T, E: FnMut(&mut Catalog) -> Result<T>>(
    classes: &Classes,
    mut edit: E,
) -> impl FnMut(&mut Catalog) -> Result<T> + use<T, E> {
    let classes = classes.clone();
    move |catalog| {
        let before = catalog.clone();
        let outcome = edit(catalog)?;
        let touched = Touched::between(&before, catalog);
        let found = touched.faults(&classes, catalog);
        if found.is_empty() {
            return Ok(outcome);
        }
        // The same tables and listeners, as they were.
        let earlier = Touched::between(catalog, &before).faults(&classes, &before);
        let earlier: BTreeSet<&str> = earlier.iter().map(|fault| fault.message.as_str()).collect();
        found.into_iter().find(|fault| !earlier.contains(fault.message.as_str())).map_or(Ok(outcome), Err)
    }
}

/// What may be mapped otherwise in one catalog than in an earlier one.
#[derive(Default)]
struct Touched {
    tables: BTreeSet<SchemaId>,
    /// By listener, those of `tables` that it gets.
    feeds: BTreeMap<Name, BTreeSet<SchemaId>>,
    /// By Kafka listener, the entries that give it a topic.
    topics: BTreeMap<Name, Vec<MappingEntry>>,
}

impl Touched {
    fn between(before: &Catalog, after: &Catalog) -> Touched {
        let mut touched = Touched::default();
        for table in changes(&before.tables, &after.tables).filter_map(|(.., table)| table) {
            touched.add_table(after, table.schema, &table.listeners);
        }
        for (_, old, source) in changes(&before.sources, &after.sources) {
            let Some(source) = source else { continue };
            let known = old.filter(|old| old.listeners == source.listeners).map(|old| old.tables.clone());
            for (_, old, table) in changes(&known.unwrap_or_default(), &source.tables) {
                if let Some(table) = table.filter(|table| old.is_none_or(|old| old.schema != table.schema)) {
                    touched.add_table(after, table.schema, &source.listeners);
                }
            }
        }
        for listener in changes(&before.listeners, &after.listeners).filter_map(|(.., listener)| listener) {
            touched.add_listener(after, listener);
        }
        for (owner, parts) in after.mapping_parts_since(before) {
            touched.add_mappings(after, owner, parts);
        }
        touched
    }

    fn add_table(&mut self, catalog: &Catalog, schema: SchemaId, listeners: &BTreeSet<Name>) {
        self.tables.insert(schema);
        let listeners = listeners.iter().filter_map(|name| catalog.listeners.get(name));
        for listener in listeners.filter(|listener| listener.options.filter.accepts(&catalog.schemas[&schema].table)) {
            self.feeds.entry(listener.name.clone()).or_default().insert(schema);
        }
    }

    fn add_listener(&mut self, catalog: &Catalog, listener: &ListenerDefinition) {
        self.feeds.insert(listener.name.clone(), schemas_of(catalog, listener));
        if listener.class() == Class::Kafka {
            let mappings = catalog.mappings_of(&listener.name);
            self.topics.insert(listener.name.clone(), mappings.iter().flat_map(|it| it.entries()).cloned().collect());
        }
    }

    fn add_mappings(&mut self, catalog: &Catalog, owner: &Option<Name>, parts: Vec<MappingPart>) {
        let (mut sources, mut entries) = (Vec::new(), Vec::new());
        for part in parts {
            match part {
                MappingPart::Entry(source, ranked) => {
                    sources.push(source);
                    entries.extend(ranked.map(|(_, entry)| Arc::unwrap_or_clone(entry)));
                }
                MappingPart::Settings(..) => sources.push(Pattern::new("*")),
            }
        }
        let hosted = catalog.tables.values().map(|table| (table.schema, &table.listeners));
        let captured =
            catalog.sources.values().flat_map(|it| it.tables.values().map(|table| (table.schema, &it.listeners)));
        for (schema, listeners) in hosted.chain(captured) {
            if catalog.schemas[&schema].names().any(|name| sources.iter().any(|source| source.matches(name))) {
                self.add_table(catalog, schema, listeners);
            }
        }
        let served: Vec<_> = match owner {
            Some(name) => catalog.listeners.get(name).into_iter().collect(),
            None => catalog.listeners.values().collect(),
        };
        for listener in served.into_iter().filter(|listener| listener.class() == Class::Kafka) {
            self.topics.entry(listener.name.clone()).or_default().extend(entries.iter().cloned());
        }
    }

    /// All that can be found without running the exit.
    fn faults(&self, classes: &Classes, catalog: &Catalog) -> Vec<Error> {
        let mut faults = Vec::new();
        // An entry that names one table is about that table, whether or not a listener gets it yet.
        for schema in self.tables.iter().map(|schema| &catalog.schemas[schema]) {
            let named = catalog.mappings.values().filter_map(|mappings| named_clauses(mappings, schema));
            faults.extend(named.filter_map(|clauses| Mapping::compile(schema, clauses, false).err()));
        }
        let with_tables = self.feeds.iter().filter(|(_, schemas)| !schemas.is_empty()).map(|(name, _)| name);
        for name in with_tables.chain(self.topics.keys()).collect::<BTreeSet<_>>() {
            let router = router(classes, catalog, &catalog.listeners[name]);
            let schemas = self.feeds.get(name).into_iter().flatten();
            let of_tables = schemas.filter_map(|schema| router.resolve_without_exit(&catalog.schemas[schema]).err());
            let entries = self.topics.get(name).into_iter().flatten();
            let of_topics = entries.filter_map(|entry| router.check_topic(entry.clauses.topic.as_deref()?).err());
            faults.extend(of_tables.chain(of_topics).map(|fault| fault.context(format!("listener \"{name}\""))));
        }
        faults
    }
}

fn schemas_of(catalog: &Catalog, listener: &ListenerDefinition) -> BTreeSet<SchemaId> {
    let captured = catalog.captured_tables_of(listener).map(|(.., table)| table.schema);
    catalog.tables_of(listener).map(|table| table.schema).chain(captured).collect()
}

/// Only a cache's parameters and Kafka's bear on mappings, and only their own members may be able to read them.
fn router(classes: &Classes, catalog: &Catalog, listener: &ListenerDefinition) -> Router {
    let setup = classes.setup(catalog, listener, 0);
    let traits = || classes.create(&setup).map(|made| made.traits());
    let traits = match listener.class() {
        Class::Cache => traits().unwrap_or_default(),
        Class::Kafka => {
            traits().unwrap_or_else(|_| Traits { topics: Some(TopicTemplate::default()), ..Traits::default() })
        }
        _ => Traits::default(),
    };
    Router::new(catalog.mappings_of(&listener.name), &setup, &traits)
}

/// The faults that one listener has now.
struct Standing {
    listener: Id,
    faults: BTreeMap<SchemaId, Error>,
    alarm: Alarm,
}

/// Alerts the faults of the listeners of which this member is the primary, started or not.
pub async fn watch(cluster: &Cluster, classes: &Classes) {
    let mut catalogs = cluster.state().watch_catalog();
    let (mut before, mut rechecked) = (Arc::<Catalog>::default(), Instant::now());
    let mut standing: BTreeMap<Name, Standing> = BTreeMap::new();
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        let mut touched = Touched::between(&before, &catalog);
        let moved: BTreeSet<Id> = changes(&before.placements, &catalog.placements).map(|(id, ..)| *id).collect();
        for listener in catalog.listeners.values().filter(|listener| moved.contains(&listener.id)) {
            touched.add_listener(&catalog, listener);
        }
        let is_due = rechecked.elapsed() >= RECHECK_PERIOD;
        for (name, it) in &standing {
            touched.feeds.entry(name.clone()).or_default().extend(it.faults.keys().filter(|_| is_due));
        }
        if is_due {
            rechecked = Instant::now();
        }
        for (name, schemas) in touched.feeds {
            let earlier = standing.remove(&name);
            let is_here = |id| catalog.placement_on(id, cluster.name()).is_some();
            let Some(listener) = catalog.listeners.get(&name).filter(|it| is_here(it.id)) else { continue };
            let mut it = earlier.filter(|it| it.listener == listener.id).unwrap_or_else(|| Standing {
                listener: listener.id,
                faults: BTreeMap::new(),
                alarm: Alarm::new(cluster, format!("listener {name}"), "mapping"),
            });
            let earlier = it.faults.clone();
            it.check(classes, &catalog, listener, schemas).await;
            it.sound(cluster, &earlier);
            standing.extend((!it.faults.is_empty()).then_some((name, it)));
        }
        before = catalog;
        next_look(&mut catalogs, RECHECK_PERIOD).await;
    }
}

impl Standing {
    async fn check(
        &mut self,
        classes: &Classes,
        catalog: &Catalog,
        listener: &ListenerDefinition,
        mut schemas: BTreeSet<SchemaId>,
    ) {
        if !self.faults.is_empty() {
            let current = schemas_of(catalog, listener);
            self.faults.retain(|schema, _| current.contains(schema));
            schemas.retain(|schema| current.contains(schema));
        }
        if schemas.is_empty() {
            return;
        }
        let router = router(classes, catalog, listener);
        for schema in schemas {
            match router.resolve(&catalog.schemas[&schema]).await {
                Ok(_) => self.faults.remove(&schema),
                Err(fault) => self.faults.insert(schema, fault),
            };
        }
    }

    /// An alert tells of one fault: a new one, or once that is corrected the next.
    fn sound(&mut self, cluster: &Cluster, earlier: &BTreeMap<SchemaId, Error>) {
        let Some((_, fault)) = self.faults.iter().min_by_key(|&(schema, fault)| earlier.get(schema) == Some(fault))
        else {
            return self.alarm.clear(cluster);
        };
        if self.faults != *earlier {
            self.alarm.rearm();
        }
        let others = match self.faults.len() {
            1 => String::new(),
            count => format!(" {count} tables have a fault."),
        };
        let remedy = "The listener will stop at this table's next event, and lose none: correct its MAPPINGS.";
        self.alarm.raise(cluster, format!("{}. {remedy}{others}", fault.to_string().trim_end_matches('.')));
    }
}
