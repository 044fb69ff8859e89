//! What `MAPPINGS` and `OPTIONS` define, for one listener or for all.
//!
//! There may be thousands of entries, given one a statement. So each is found by its name, and is
//! journaled alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Id, changes};
use crate::event::TableName;
use crate::sql::{MappingClauses, MappingOptions, Pattern};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mappings {
    /// Those with a wildcard come last.
    entries: OrdMap<(bool, Pattern), Ranked>,
    /// The program that maps other tables, then its arguments.
    pub exit: Option<Vec<String>>,
    pub options: MappingOptions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MappingEntry {
    pub source: Pattern,
    pub clauses: MappingClauses,
}

/// The rank rises in the order of giving.
type Ranked = (Id, Arc<MappingEntry>);

/// A piece of [`Mappings`] to store, or with `None` to remove.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MappingPart {
    Entry(Pattern, Option<Ranked>),
    Settings(Option<Vec<String>>, MappingOptions),
}

impl Mappings {
    /// In the order given.
    pub fn entries(&self) -> Vec<&MappingEntry> {
        in_order(self.entries.values())
    }

    /// All that may match a table of these names, in the order given.
    pub fn candidates<'a>(&self, names: impl Iterator<Item = &'a TableName>) -> Vec<&MappingEntry> {
        let spellings = names.flat_map(|name| [Pattern::new(&name.to_string()), Pattern::new(&name.name)]);
        let named = spellings.filter_map(|source| self.entries.get(&(false, source)));
        in_order(named.chain(self.entries.range((true, Pattern::new(""))..).map(|(_, ranked)| ranked)))
    }

    pub fn get(&self, source: &Pattern) -> Option<&MappingClauses> {
        self.entries.get(&key(source)).map(|(_, entry)| &entry.clauses)
    }

    /// An entry that replaces another takes its place in the order.
    pub fn insert(&mut self, entry: MappingEntry, new_id: impl FnOnce() -> Id) {
        let key = key(&entry.source);
        let rank = self.entries.get(&key).map_or_else(new_id, |(rank, _)| *rank);
        self.entries.insert(key, (rank, Arc::new(entry)));
    }

    pub fn remove(&mut self, source: &Pattern) -> Option<Arc<MappingEntry>> {
        self.entries.remove(&key(source)).map(|(_, entry)| entry)
    }

    /// The parts that turn `earlier` into these mappings.
    pub fn parts_since(&self, earlier: &Mappings) -> Vec<MappingPart> {
        let entries = changes(&earlier.entries, &self.entries);
        let entries = entries.map(|((_, source), _, ranked)| MappingPart::Entry(source.clone(), ranked.cloned()));
        let is_set_anew = self.exit != earlier.exit || self.options != earlier.options;
        entries.chain(is_set_anew.then(|| MappingPart::Settings(self.exit.clone(), self.options.clone()))).collect()
    }

    pub(super) fn put(&mut self, part: MappingPart) {
        match part {
            MappingPart::Entry(source, Some(ranked)) => drop(self.entries.insert(key(&source), ranked)),
            MappingPart::Entry(source, None) => drop(self.remove(&source)),
            MappingPart::Settings(exit, options) => (self.exit, self.options) = (exit, options),
        }
    }
}

fn key(source: &Pattern) -> (bool, Pattern) {
    (source.has_wildcard(), source.clone())
}

fn in_order<'a>(entries: impl Iterator<Item = &'a Ranked>) -> Vec<&'a MappingEntry> {
    entries.map(|(rank, entry)| (rank, &**entry)).collect::<BTreeMap<_, _>>().into_values().collect()
}
