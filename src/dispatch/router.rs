//! Finds the mapping of each table for one listener.
//!
//! Clause by clause, the listener's own entries win over those for all listeners, and those over
//! what its parameters give. Among one owner's entries, a plain name wins over a pattern with `*`,
//! and then the later entry.

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;

use super::exit;
use super::mapping::Mapping;
use crate::catalog::{Catalog, Class, MappingEntry, Mappings};
use crate::error::{Code, Error, Result};
use crate::event::{Schema, SchemaId, TableName};
use crate::listener::{Setup, Traits};
use crate::sql::{MappingClauses, MappingOptions};

/// Kafka's own limit.
const LONGEST_TOPIC: usize = 249;

pub struct Router {
    /// Strongest first.
    mappings: Vec<Arc<Mappings>>,
    from_parameters: Arc<Mappings>,
    options: MappingOptions,
    keeps_rows: bool,
    listener_dir: PathBuf,
    /// `None` for a table that is skipped.
    known: HashMap<SchemaId, Option<Mapping>>,
}

impl Router {
    pub fn new(mappings: Vec<Arc<Mappings>>, setup: &Setup, traits: &Traits) -> Router {
        let from_parameters = Arc::new(Mappings { entries: traits.mappings.clone(), ..Mappings::default() });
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
        let clauses = match (self.clauses(&schema.table), exit) {
            (Some(clauses), _) => Some(clauses),
            (None, Some(exit)) => exit::ask(&self.listener_dir, exit, &schema.table).await?,
            (None, None) => (self.options.ignore_unmapped != Some(true)).then(MappingClauses::default),
        };
        let Some(mut clauses) = clauses else { return Ok(None) };
        clauses.namespace = clauses.namespace.or_else(|| self.options.namespace.clone());
        Mapping::compile(schema, clauses, self.keeps_rows).map(Some)
    }

    fn clauses(&self, table: &TableName) -> Option<MappingClauses> {
        let given = clauses_for(&self.mappings, table);
        // A cache's descriptor names maps, which serve the table of that name unless MAP says otherwise.
        let map = given.as_ref().and_then(|given| given.map.as_ref()).unwrap_or(&table.name);
        let described = clauses_for(std::slice::from_ref(&self.from_parameters), &TableName::new(&table.schema, map));
        given.into_iter().chain(described).reduce(MappingClauses::or)
    }
}

/// `None` if no entry names the table.
fn clauses_for(mappings: &[Arc<Mappings>], table: &TableName) -> Option<MappingClauses> {
    let matching = mappings.iter().flat_map(|mappings| {
        let mut entries: Vec<&MappingEntry> =
            mappings.entries.iter().rev().filter(|it| it.source.matches(table)).collect();
        entries.sort_by_key(|entry| entry.source.has_wildcard());
        entries
    });
    matching.map(|entry| entry.clauses.clone()).reduce(MappingClauses::or)
}

/// Checks mappings against the tables that are known. The rest are checked when their events come.
pub fn check_mappings(catalog: &Catalog) -> Result<()> {
    let check = |mappings: &[Arc<Mappings>], schema: SchemaId| {
        let schema = &catalog.schemas[&schema];
        clauses_for(mappings, &schema.table)
            .map_or(Ok(()), |clauses| Mapping::compile(schema, clauses, false).map(drop))
    };
    let hosted = catalog.tables.values().map(|table| table.schema);
    let captured = catalog.sources.values().flat_map(|source| source.tables.values().map(|table| table.schema));
    let known: Vec<SchemaId> = hosted.chain(captured).collect();
    // An entry that names one table is about that table, whether or not a listener gets it yet.
    for mappings in catalog.mappings.values() {
        let entries = mappings.entries.iter().filter(|entry| !entry.source.has_wildcard()).cloned().collect();
        let named = [Arc::new(Mappings { entries, ..Mappings::default() })];
        known.iter().try_for_each(|&schema| check(&named, schema))?;
    }
    for listener in catalog.listeners.values() {
        let mappings = catalog.mappings_of(&listener.name);
        let hosted = catalog.tables_of(listener).map(|table| table.schema);
        let captured = catalog.captured_tables_of(listener).map(|(.., table)| table.schema);
        hosted.chain(captured).try_for_each(|schema| check(&mappings, schema))?;
        if listener.class() == Class::Kafka {
            let entries = mappings.iter().flat_map(|mappings| &mappings.entries);
            entries.filter_map(|entry| entry.clauses.topic.as_deref()).try_for_each(check_topic)?;
        }
    }
    Ok(())
}

fn check_topic(topic: &str) -> Result<()> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=LONGEST_TOPIC).contains(&topic.len()) && topic.bytes().all(is_legal) && !matches!(topic, "." | "..") {
        return Ok(());
    }
    Err(Error::new(Code::INVALID_NAME, format!("\"{topic}\" is not a legal name for a Kafka topic"))
        .with_hint(format!("Use up to {LONGEST_TOPIC} ASCII letters, digits, dots, underscores and hyphens.")))
}
