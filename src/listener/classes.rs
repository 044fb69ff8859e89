//! From a `LISTENERCLASS` and its `INITPARAMS` to a listener.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Listener, cache, database, file, kafka, program, webhook};
use crate::catalog::{Catalog, Class, ListenerDefinition};
use crate::error::Result;
use crate::event::Schema;
use crate::sql::{MappingOptions, Name};

/// What a listener is made from.
#[derive(Clone)]
pub struct Setup {
    pub name: Name,
    pub class_name: String,
    /// As typed. Parsed anew for each run, so that a `file=` is read again.
    pub init_params: String,
    /// Decrypts `secret=`.
    pub secret_key: [u8; 32],
    /// Keys the position at the target: the cluster's id and this incarnation of the listener.
    /// Only lower-case letters, digits and `_`.
    pub position_key: String,
    /// Rises with each run on any member.
    pub epoch: u64,
    /// The sequence of the last event that the target is known to have had.
    pub stored: u64,
    /// How many events were ever purged from the queue. When it rises, the listener is made anew.
    pub lost: u64,
    pub options: MappingOptions,
    /// The shape of each of its captured tables now, which may be later than an event's.
    pub latest_schemas: Vec<Arc<Schema>>,
    pub listener_dir: PathBuf,
    /// A directory, not yet made, for this listener's own files on this member.
    pub private_dir: PathBuf,
}

type Factory = dyn Fn(&Setup) -> Result<Box<dyn Listener>> + Send + Sync;

#[derive(Clone)]
pub struct Classes {
    listener_dir: PathBuf,
    data_dir: PathBuf,
    registered: HashMap<String, Arc<Factory>>,
}

impl Classes {
    pub fn new(listener_dir: PathBuf, data_dir: PathBuf) -> Classes {
        Classes { listener_dir, data_dir, registered: HashMap::new() }
    }

    pub fn listener_dir(&self) -> &Path {
        &self.listener_dir
    }

    /// Adds a class that is written in Rust. It wins over a program of the same name.
    pub fn register(
        &mut self,
        class_name: &str,
        factory: impl Fn(&Setup) -> Result<Box<dyn Listener>> + Send + Sync + 'static,
    ) {
        self.registered.insert(class_name.to_owned(), Arc::new(factory));
    }

    pub fn setup(&self, catalog: &Catalog, listener: &ListenerDefinition, epoch: u64) -> Setup {
        let options = catalog.mappings_of(&listener.name).into_iter().map(|given| given.options.clone());
        let position_key = format!("{}_{}", catalog.identity.cluster_id, listener.id);
        Setup {
            name: listener.name.clone(),
            class_name: listener.class_name.clone(),
            init_params: listener.init_params.clone(),
            secret_key: catalog.identity.secret_key,
            private_dir: self.data_dir.join("listeners").join(&position_key),
            position_key,
            epoch,
            stored: 0,
            lost: 0,
            options: options.fold(MappingOptions::default(), MappingOptions::or),
            latest_schemas: catalog
                .captured_tables_of(listener)
                .map(|(.., table)| catalog.schemas[&table.schema].clone())
                .collect(),
            listener_dir: self.listener_dir.clone(),
        }
    }

    /// Checks the class and the parameters, and touches no target: that is left to `init`.
    pub fn create(&self, setup: &Setup) -> Result<Box<dyn Listener>> {
        if let Some(factory) = self.registered.get(&setup.class_name) {
            return factory(setup);
        }
        match Class::of(&setup.class_name) {
            Class::Database => database::create(setup),
            Class::File => file::create(setup),
            Class::Kafka => kafka::create(setup),
            Class::Cache => cache::create(setup),
            Class::Webhook => webhook::create(setup),
            Class::Custom => program::create(setup),
        }
    }

    /// `INITPARAMS` with only the values that are known to be harmless, for views and logs.
    pub fn redact(listener: &ListenerDefinition) -> String {
        let redact = match listener.class() {
            Class::Database => database::redact,
            Class::File => file::redact,
            Class::Kafka => kafka::redact,
            Class::Cache => cache::redact,
            Class::Webhook => webhook::redact,
            Class::Custom => program::redact,
        };
        redact(&listener.init_params)
    }
}
