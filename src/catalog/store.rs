//! The definitions on disk, in sled.
//!
//! A key is the catalog's version (the journal index of its last edit) and a record's number, both
//! big-endian `u64`. A value is the format version, as one byte, and a [`Record`] in postcard. A
//! checkpoint names the version that it goes with, so replay routes each change by the definitions
//! as they were at the time.

use std::path::{Path, PathBuf};

use super::{Catalog, Record};
use crate::error::{Code, Error, Result};
use crate::storage;

const FORMAT_VERSION: u8 = 1;

pub struct CatalogStore {
    path: PathBuf,
    db: sled::Db,
}

impl CatalogStore {
    pub fn open(path: &Path) -> Result<CatalogStore> {
        let config = sled::Config::new().path(path).cache_capacity(1 << 20).flush_every_ms(None);
        let db = config.open().map_err(|cause| failure(path, cause))?;
        Ok(CatalogStore { path: path.to_owned(), db })
    }

    /// Stores a version durably, and returns its number of records.
    pub fn save(&self, catalog: &Catalog) -> Result<u64> {
        let records = catalog.records_since(&Catalog::default());
        let mut batch = sled::Batch::default();
        for (number, record) in (0u64..).zip(&records) {
            let value = [&[FORMAT_VERSION], &storage::encode(record)[..]].concat();
            batch.insert([catalog.version.to_be_bytes(), number.to_be_bytes()].concat(), value);
        }
        let saved = self.db.apply_batch(batch).and_then(|()| self.db.flush());
        saved.map_err(|cause| failure(&self.path, cause))?;
        Ok(records.len() as u64)
    }

    /// Reads a version that was saved with `count` records. sled drops what it finds damaged, so
    /// the count is what shows a loss.
    pub fn load(&self, version: u64, count: u64) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for value in self.db.scan_prefix(version.to_be_bytes()).values() {
            let value = value.map_err(|cause| failure(&self.path, cause))?;
            match value.split_first() {
                Some((&FORMAT_VERSION, record)) => records.push(storage::decode(&self.path, record)?),
                _ => return Err(storage::damaged(&self.path, "a definition has an unknown format")),
            }
        }
        if records.len() as u64 != count {
            return Err(storage::damaged(&self.path, "definitions are missing"));
        }
        Ok(records)
    }

    pub fn forget_before(&self, version: u64) -> Result<()> {
        for key in self.db.range(..version.to_be_bytes()).keys() {
            key.and_then(|key| self.db.remove(key)).map_err(|cause| failure(&self.path, cause))?;
        }
        Ok(())
    }
}

fn failure(path: &Path, cause: sled::Error) -> Error {
    Error::new(Code::IO_ERROR, cause.to_string()).context(path.display())
}
