//! The definitions: listeners, disk stores, tables, sources, mappings, users and members.
//!
//! A catalog is a value that is cheap to clone. To change it, edit a clone; the difference travels
//! through the journal as an [`Edit`], which applies only to the version that it was made from.

mod disk_store;
mod listener;
mod mapping;
mod member;
mod source;
mod store;
mod table;
mod user;

use std::sync::Arc;

pub use disk_store::{Directory, DiskStoreDefinition};
use imbl::OrdMap;
use imbl::ordmap::DiffItem;
pub use listener::{Class, ListenerDefinition, ListenerOptions};
pub use mapping::{MappingEntry, MappingPart, Mappings};
pub use member::{Member, Placement, default_group};
use serde::{Deserialize, Serialize};
pub use source::*;
pub use store::CatalogStore;
pub use table::*;
pub use user::User;

use crate::error::{Code, Error, Result};
use crate::event::{Schema, SchemaId, TableName};
use crate::sql::Name;

/// Names one incarnation of a definition: a listener that is dropped and made again has another.
pub type Id = u64;

/// What every member shares from the first start on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// Random; tells this cluster's slots and target positions from another's. Empty until founded.
    pub cluster_id: String,
    /// The key of `secret=` values.
    pub secret_key: [u8; 32],
    /// Whether the first start's work (the first user, `--init`) is done.
    pub initialized: bool,
    last_id: Id,
}

/// Declares the catalog's maps once, for the struct, its records and the difference of two.
macro_rules! catalog {
    ($($(#[$doc:meta])* $field:ident: $record:ident($key:ty => $value:ty),)*) => {
        #[derive(Clone, Default)]
        pub struct Catalog {
            /// The journal index of the last edit.
            pub version: u64,
            /// Counts edits, of which one journal entry may hold several.
            pub edits: u64,
            pub identity: Identity,
            /// By listener; `None` serves them all. None is empty.
            pub mappings: OrdMap<Option<Name>, Arc<Mappings>>,
            $($(#[$doc])* pub $field: OrdMap<$key, Arc<$value>>,)*
        }

        /// One definition to store, or with `None` to remove.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Record {
            Identity(Identity),
            Mappings(Option<Name>, Vec<MappingPart>),
            $($record($key, Option<Arc<$value>>),)*
        }

        impl Catalog {
            /// The records that turn `earlier` into this catalog.
            pub fn records_since(&self, earlier: &Catalog) -> Vec<Record> {
                let mut records = Vec::new();
                if self.identity != earlier.identity {
                    records.push(Record::Identity(self.identity.clone()));
                }
                let mappings = self.mapping_parts_since(earlier);
                records.extend(mappings.map(|(owner, parts)| Record::Mappings(owner.clone(), parts)));
                $(
                    let changed = changes(&earlier.$field, &self.$field);
                    records.extend(changed.map(|(key, _, value)| Record::$record(key.to_owned(), value.cloned())));
                )*
                records
            }

            pub fn put(&mut self, record: Record) {
                match record {
                    Record::Identity(identity) => self.identity = identity,
                    Record::Mappings(owner, parts) => {
                        let mut mappings = self.take_mappings(&owner);
                        parts.into_iter().for_each(|part| mappings.put(part));
                        self.set_mappings(owner, mappings);
                    }
                    $(
                        Record::$record(key, Some(value)) => drop(self.$field.insert(key, value)),
                        Record::$record(key, None) => drop(self.$field.remove(&key)),
                    )*
                }
            }
        }
    };
}

catalog! {
    listeners: Listener(Name => ListenerDefinition),
    /// Without the default store, which always exists.
    disk_stores: DiskStore(Name => DiskStoreDefinition),
    /// SQL schemas besides `public`.
    namespaces: Namespace(String => ()),
    tables: Table(TableName => TableDefinition),
    sources: Source(Name => SourceDefinition),
    /// The shape of every change that may still be waiting. Added to, never changed.
    schemas: Schema(SchemaId => Schema),
    users: User(String => User),
    members: Member(Name => Member),
    /// Who runs each listener and source, by its id. Missing while nobody can.
    placements: Placement(Id => Placement),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    /// [`Catalog::edits`] of the catalog that was edited.
    pub base: u64,
    /// Set if the edit was checked against hosted rows, under the locks of this Raft term.
    pub term: Option<u64>,
    pub records: Vec<Record>,
}

impl Catalog {
    pub fn new_id(&mut self) -> Id {
        self.identity.last_id += 1;
        self.identity.last_id
    }

    pub fn add_schema(&mut self, schema: Schema) -> SchemaId {
        let id = schema.id();
        self.schemas.entry(id).or_insert_with(|| Arc::new(schema));
        id
    }

    pub fn listener(&self, name: &Name) -> Result<&Arc<ListenerDefinition>> {
        self.listeners.get(name).ok_or_else(|| missing("listener", name, "ASYNCEVENTLISTENERS"))
    }

    pub fn listener_mut(&mut self, name: &Name) -> Result<&mut ListenerDefinition> {
        self.listener(name)?;
        Ok(Arc::make_mut(&mut self.listeners[name]))
    }

    pub fn source(&self, name: &Name) -> Result<&Arc<SourceDefinition>> {
        self.sources.get(name).ok_or_else(|| missing("source", name, "SOURCES"))
    }

    pub fn source_mut(&mut self, name: &Name) -> Result<&mut SourceDefinition> {
        self.source(name)?;
        Ok(Arc::make_mut(&mut self.sources[name]))
    }

    /// The placement of a listener or source, if it is on this member.
    pub fn placement_on(&self, id: Id, member: &Name) -> Option<&Arc<Placement>> {
        self.placements.get(&id).filter(|placement| placement.member == *member)
    }

    /// The hosted tables whose changes go to a listener.
    pub fn tables_of<'a>(&'a self, listener: &'a ListenerDefinition) -> impl Iterator<Item = &'a Arc<TableDefinition>> {
        self.tables
            .values()
            .filter(|table| table.listeners.contains(&listener.name) && listener.options.filter.accepts(&table.name))
    }

    /// The sources' tables whose changes go to a listener.
    pub fn captured_tables_of<'a>(
        &'a self,
        listener: &'a ListenerDefinition,
    ) -> impl Iterator<Item = (&'a SourceDefinition, &'a TableName, &'a SourceTable)> {
        let tables =
            |source: &'a Arc<SourceDefinition>| source.tables.iter().map(|(name, table)| (&**source, name, table));
        self.sources_of(&listener.name).flat_map(tables).filter(|(_, name, _)| listener.options.filter.accepts(name))
    }

    /// The mappings that serve a listener: its own, then those for all.
    pub fn mappings_of(&self, listener: &Name) -> Vec<Arc<Mappings>> {
        [Some(listener.clone()), None].iter().filter_map(|owner| self.mappings.get(owner).cloned()).collect()
    }

    pub fn take_mappings(&mut self, owner: &Option<Name>) -> Mappings {
        self.mappings.remove(owner).map(Arc::unwrap_or_clone).unwrap_or_default()
    }

    /// Puts back what [`Catalog::take_mappings`] took.
    pub fn set_mappings(&mut self, owner: Option<Name>, mappings: Mappings) {
        if mappings != Mappings::default() {
            self.mappings.insert(owner, Arc::new(mappings));
        }
    }

    /// By owner, the parts that turn the mappings of `earlier` into these.
    pub fn mapping_parts_since<'a>(
        &'a self,
        earlier: &'a Catalog,
    ) -> impl Iterator<Item = (&'a Option<Name>, Vec<MappingPart>)> {
        changes(&earlier.mappings, &self.mappings).map(|(owner, old, new)| {
            (owner, new.cloned().unwrap_or_default().parts_since(&old.cloned().unwrap_or_default()))
        })
    }

    /// The sources that feed a listener.
    pub fn sources_of<'a>(&'a self, listener: &'a Name) -> impl Iterator<Item = &'a Arc<SourceDefinition>> {
        self.sources.values().filter(|source| source.listeners.contains(listener))
    }
}

/// Each key whose value differs, with the old value and the new. What the maps share costs no time.
pub fn changes<'a, K: Ord, V: PartialEq>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(key, new) => (key, None, Some(new)),
        DiffItem::Update { old: (key, old), new: (_, new) } => (key, Some(old), Some(new)),
        DiffItem::Remove(key, old) => (key, Some(old), None),
    })
}

fn missing(kind: &str, name: &Name, view: &str) -> Error {
    Error::new(Code::UNDEFINED_OBJECT, format!("{kind} \"{name}\" does not exist"))
        .with_hint(format!("SELECT * FROM SYS.{view} lists those that do."))
}
