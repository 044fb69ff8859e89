//! Finds the mapping of each table for one listener.
//!
//! Clause by clause, the listener's own entries win over those for all listeners, and those over
//! what its parameters give. Among one owner's entries, a plain name wins over a pattern with `*`,
//! and then the later entry. A plain name follows its table through a rename, or the columns that its
//! entry holds back would start to flow.

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;

use super::exit;
use super::mapping::Mapping;
use crate::catalog::{Catalog, Class, MappingEntry, Mappings};
use crate::error::{Error, Result};
use crate::event::{Schema, SchemaId};
use crate::listener::{Setup, Traits, check_topic};
use crate::sql::{MappingClauses, MappingOptions, Pattern};

pub struct Router {
    /// Strongest first.
    mappings: Vec<Arc<Mappings>>,
    from_parameters: Vec<MappingEntry>,
    options: MappingOptions,
    keeps_rows: bool,
    listener_dir: PathBuf,
    /// `None` for a table that is skipped.
    known: HashMap<SchemaId, Option<Mapping>>,
}

impl Router {
    pub fn new(mappings: Vec<Arc<Mappings>>, setup: &Setup, traits: &Traits) -> Router {
        let from_parameters = traits.mappings.clone();
        let mut options = setup.options.clone();
        options.ignore_unmapped.get_or_insert(traits.ignore_unmapped);
        let (keeps_rows, listener_dir) = (traits.keeps_rows, setup.listener_dir.clone());
        Router { mappings, from_parameters, options, keeps_rows, listener_dir, known: HashMap::default() }
    }

    /// The outer `None` means that [`Router::learn`] has not seen the schema yet.
    pub fn known(&self, schema: SchemaId) -> Option<Option<&Mapping>> {
        self.known.get(&schema).map(Option::as_ref)
    }

    pub async fn learn(&mut self, id: SchemaId, schema: &Arc<Schema>) -> Result<Option<&Mapping>> {
        let mapping = self.resolve(schema).await?;
        Ok(self.known.entry(id).or_insert(mapping).as_ref())
    }

    pub async fn resolve(&self, schema: &Arc<Schema>) -> Result<Option<Mapping>> {
        let exit = self.mappings.iter().find_map(|mappings| mappings.exit.as_ref());
        let clauses = match (self.clauses(schema), exit) {
            (Some(clauses), _) => Some(clauses),
            (None, Some(exit)) => exit::ask(&self.listener_dir, exit, &schema.table).await?,
            (None, None) => (self.options.ignore_unmapped != Some(true)).then(MappingClauses::default),
        };
        let Some(mut clauses) = clauses else { return Ok(None) };
        clauses.namespace = clauses.namespace.or_else(|| self.options.namespace.clone());
        Mapping::compile(schema, clauses, self.keeps_rows).map(Some)
    }

    fn clauses(&self, schema: &Schema) -> Option<MappingClauses> {
        let given = clauses_for(&self.mappings, schema);
        // A cache's descriptor names maps, which serve the table of that name unless MAP says otherwise.
        let mut entries = self.from_parameters.iter();
        let described = match given.as_ref().and_then(|given| given.map.as_ref()) {
            Some(map) => entries.find(|it| it.source == Pattern::new(map) || it.clauses.map.as_ref() == Some(map)),
            None => matching(&self.from_parameters, schema).next(),
        };
        let described = described.map(|entry| entry.clauses.clone());
        given.into_iter().chain(described).reduce(MappingClauses::or)
    }
}

/// `None` if no entry names the table.
fn clauses_for(mappings: &[Arc<Mappings>], schema: &Schema) -> Option<MappingClauses> {
    let entries = mappings.iter().flat_map(|mappings| matching(&mappings.entries, schema));
    entries.map(|entry| entry.clauses.clone()).reduce(MappingClauses::or)
}

/// Strongest first.
fn matching<'a>(entries: &'a [MappingEntry], schema: &Schema) -> impl Iterator<Item = &'a MappingEntry> + use<'a> {
    let is_current = |entry: &MappingEntry| entry.source.matches(&schema.table);
    let is_former = |entry: &MappingEntry| {
        !entry.source.has_wildcard() && schema.former_names.iter().any(|name| entry.source.matches(name))
    };
    let mut found: Vec<_> = entries.iter().rev().filter(|entry| is_current(entry) || is_former(entry)).collect();
    found.sort_by_key(|entry| (entry.source.has_wildcard(), !is_current(entry)));
    found.into_iter()
}

/// Refuses an edit that gives a known table a mapping that cannot work. A fault that was there before,
/// as after a change at a source, stands in the way of no edit.
pub fn check_mappings(before: &Catalog, after: &Catalog) -> Result<()> {
    let found = faults(after);
    let earlier = if found.is_empty() { Vec::new() } else { faults(before) };
    found.into_iter().find(|fault| earlier.iter().all(|it| it.message != fault.message)).map_or(Ok(()), Err)
}

fn faults(catalog: &Catalog) -> Vec<Error> {
    let fault = |mappings: &[Arc<Mappings>], schema: SchemaId| {
        let schema = &catalog.schemas[&schema];
        Mapping::compile(schema, clauses_for(mappings, schema)?, false).err()
    };
    let mut faults = Vec::new();
    // An entry that names one table is about that table, whether or not a listener gets it yet.
    for mappings in catalog.mappings.values() {
        let entries = mappings.entries.iter().filter(|entry| !entry.source.has_wildcard()).cloned().collect();
        let named = [Arc::new(Mappings { entries, ..Mappings::default() })];
        let hosted = catalog.tables.values().map(|table| table.schema);
        let captured = catalog.sources.values().flat_map(|source| source.tables.values().map(|table| table.schema));
        faults.extend(hosted.chain(captured).filter_map(|schema| fault(&named, schema)));
    }
    for listener in catalog.listeners.values() {
        let mappings = catalog.mappings_of(&listener.name);
        if mappings.is_empty() {
            continue;
        }
        let hosted = catalog.tables_of(listener).map(|table| table.schema);
        let captured = catalog.captured_tables_of(listener).map(|(.., table)| table.schema);
        faults.extend(hosted.chain(captured).filter_map(|schema| fault(&mappings, schema)));
        if listener.class() == Class::Kafka {
            let entries = mappings.iter().flat_map(|mappings| &mappings.entries);
            faults.extend(entries.filter_map(|entry| check_topic(entry.clauses.topic.as_deref()?).err()));
        }
    }
    faults
}
