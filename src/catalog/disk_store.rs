//! What `CREATE DISKSTORE` defines.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Id;
use crate::sql::Name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskStoreDefinition {
    pub id: Id,
    pub name: Name,
    /// Empty means the data directory, without a limit.
    pub directories: Vec<Directory>,
    /// The largest segment file.
    pub max_log_size_mb: u32,
    // The rest is GemFire XD's tuning, which views show. Segments here are never compacted:
    // each is deleted whole once its events are delivered.
    pub auto_compact: bool,
    pub allow_force_compaction: bool,
    pub compaction_threshold: u32,
    pub time_interval_ms: u32,
    pub write_buffer_size: u32,
    pub queue_size: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    /// A relative path starts at the data directory.
    pub path: PathBuf,
    pub limit_mb: Option<u32>,
}

/// The store of listeners that name none.
impl Default for DiskStoreDefinition {
    fn default() -> DiskStoreDefinition {
        DiskStoreDefinition {
            id: 0,
            name: Name::new("GFXD-DEFAULT-DISKSTORE"),
            directories: Vec::new(),
            max_log_size_mb: 1024,
            auto_compact: true,
            allow_force_compaction: false,
            compaction_threshold: 50,
            time_interval_ms: 1000,
            write_buffer_size: 32768,
            queue_size: 0,
        }
    }
}
