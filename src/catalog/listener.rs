//! What `CREATE ASYNCEVENTLISTENER` defines.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Id;
use crate::sql::{Name, TableFilter};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListenerDefinition {
    pub id: Id,
    pub name: Name,
    /// As typed.
    pub class_name: String,
    /// As typed, so it may hold passwords.
    pub init_params: String,
    pub options: ListenerOptions,
    pub groups: BTreeSet<Name>,
    pub started: bool,
    /// Counts starts, so that a start can tell its own outcome from an earlier one's.
    pub starts: u64,
}

impl ListenerDefinition {
    pub fn class(&self) -> Class {
        Class::of(&self.class_name)
    }

    /// Whether it gets the existing rows of a source's tables first.
    pub fn snapshot(&self) -> bool {
        self.options.snapshot.unwrap_or(!matches!(self.class(), Class::Webhook | Class::Custom))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Database,
    File,
    Kafka,
    Cache,
    Webhook,
    /// A program, or a Rust listener that an embedding program registered.
    Custom,
}

impl Class {
    pub fn of(class_name: &str) -> Class {
        match class_name.trim().to_ascii_lowercase().as_str() {
            "dbsynchronizer"
            | "com.pivotal.gemfirexd.callbacks.dbsynchronizer"
            | "com.pivotal.sqlfire.callbacks.dbsynchronizer"
            | "com.vmware.sqlfire.callbacks.dbsynchronizer" => Class::Database,
            "filewriter" => Class::File,
            "kafkapublisher" => Class::Kafka,
            "cachesynchronizer" => Class::Cache,
            "webhook" => Class::Webhook,
            _ => Class::Custom,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListenerOptions {
    pub manual_start: bool,
    pub conflation: bool,
    pub batch_size: u32,
    pub batch_interval_ms: u32,
    pub persistent: bool,
    pub disk_store: Option<Name>,
    pub max_queue_memory_mb: u32,
    /// 0 is off.
    pub alert_threshold_ms: u32,
    pub disk_synchronous: bool,
    pub filter: TableFilter,
    /// `None` leaves it to the class.
    pub snapshot: Option<bool>,
    pub max_retry_attempts: Option<u32>,
}

impl Default for ListenerOptions {
    fn default() -> ListenerOptions {
        ListenerOptions {
            manual_start: true,
            conflation: false,
            batch_size: 100,
            batch_interval_ms: 1000,
            persistent: true,
            disk_store: None,
            max_queue_memory_mb: 100,
            alert_threshold_ms: 0,
            disk_synchronous: true,
            filter: TableFilter::default(),
            snapshot: None,
            max_retry_attempts: None,
        }
    }
}
