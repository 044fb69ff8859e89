//! `CREATE`, `ALTER` and `DROP DISKSTORE`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Admin, joined, taken};
use crate::catalog::{Catalog, Directory, DiskStoreDefinition};
use crate::error::{Code, Error, Result};
use crate::sql::Name;
use crate::sql::admin::StoreOption;

/// What the server keeps in the data directory, now or later, and may replace or empty.
const RESERVED: [&str; 10] =
    ["catalog", "checkpoint", "incoming", "instance", "journal", "listeners", "lock", "member", "pgpass", "secret-key"];

impl Admin {
    pub(super) async fn create_store(&mut self, name: &Name, options: &[StoreOption]) -> Result<()> {
        let edit = |catalog: &mut Catalog| {
            if is_default(name) || catalog.disk_stores.contains_key(name) {
                return Err(taken("disk store", name));
            }
            let store = DiskStoreDefinition { id: catalog.new_id(), name: name.clone(), ..Default::default() };
            self.put_store(catalog, store, options)
        };
        self.cluster.define(edit).await
    }

    pub(super) async fn alter_store(&mut self, name: &Name, options: &[StoreOption]) -> Result<()> {
        let edit = |catalog: &mut Catalog| {
            let store = DiskStoreDefinition::clone(find(catalog, name)?);
            self.put_store(catalog, store, options)
        };
        self.cluster.define(edit).await
    }

    pub(super) async fn drop_store(&mut self, name: &Name) -> Result<()> {
        let edit = |catalog: &mut Catalog| {
            find(catalog, name)?;
            let users = catalog.listeners.values().filter(|it| it.options.disk_store.as_ref() == Some(name));
            let users = joined(users.map(|listener| &listener.name), ", ");
            if !users.is_empty() {
                return Err(Error::new(Code::DEPENDENT_OBJECTS, format!("cannot drop disk store \"{name}\""))
                    .with_detail(format!("These listeners use it: {users}."))
                    .with_hint("Drop them, or give them another DISKSTORENAME with ALTER ASYNCEVENTLISTENER."));
            }
            catalog.disk_stores.remove(name);
            Ok(())
        };
        self.cluster.define(edit).await
    }

    /// Directories that are given replace all that the store had.
    fn put_store(&self, catalog: &mut Catalog, mut store: DiskStoreDefinition, options: &[StoreOption]) -> Result<()> {
        let mut directories = Vec::new();
        for option in options {
            match *option {
                StoreOption::Directory(ref path, limit_mb) => {
                    directories.push(Directory { path: path.into(), limit_mb })
                }
                StoreOption::MaxLogSize(mb) => store.max_log_size_mb = mb,
                StoreOption::AutoCompact(compact) => store.auto_compact = compact,
                StoreOption::AllowForceCompaction(allow) => store.allow_force_compaction = allow,
                StoreOption::CompactionThreshold(percent) => store.compaction_threshold = percent,
                StoreOption::TimeInterval(ms) => store.time_interval_ms = ms,
                StoreOption::WriteBufferSize(bytes) => store.write_buffer_size = bytes,
                StoreOption::QueueSize(size) => store.queue_size = size,
            }
        }
        let (data_dir, mut seen) = (self.cluster.state().data_dir(), BTreeSet::new());
        for Directory { path, .. } in &directories {
            let real = try_directory(&data_dir.join(path))?;
            let top = real.strip_prefix(data_dir).ok().and_then(|inside| Path::new(inside.iter().next()?).file_stem());
            if top.is_some_and(|top| RESERVED.iter().any(|name| top == *name)) {
                let message = format!("the server keeps its own files at {}", path.display());
                return Err(Error::new(Code::INVALID_PARAMETER, message).with_hint("Choose another directory."));
            }
            if !seen.insert(real) {
                return Err(Error::new(
                    Code::INVALID_PARAMETER,
                    format!("directory {} is given twice", path.display()),
                ));
            }
        }
        if !directories.is_empty() {
            store.directories = directories;
        }
        catalog.disk_stores.insert(store.name.clone(), Arc::new(store));
        Ok(())
    }
}

pub fn is_default(name: &Name) -> bool {
    *name == DiskStoreDefinition::default().name
}

/// A store that a user made.
pub fn find<'a>(catalog: &'a Catalog, name: &Name) -> Result<&'a Arc<DiskStoreDefinition>> {
    if is_default(name) {
        return Err(Error::new(Code::NOT_SUPPORTED, format!("disk store \"{name}\" is built in")));
    }
    catalog.disk_stores.get(name).ok_or_else(|| {
        Error::new(Code::UNDEFINED_OBJECT, format!("disk store \"{name}\" does not exist"))
            .with_hint("CREATE DISKSTORE makes one, and SELECT * FROM SYS.SYSDISKSTORES lists those that do.")
    })
}

/// Shows that a directory can be made and written, leaves nothing behind, and returns its real path.
fn try_directory(path: &Path) -> Result<PathBuf> {
    let missing: Vec<&Path> = path.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    let probe = path.join(format!("probe-{:016x}", rand::random::<u64>()));
    let written =
        fs::create_dir_all(path).and_then(|()| fs::write(&probe, b"probe")).and_then(|()| path.canonicalize());
    fs::remove_file(probe).ok();
    for directory in missing {
        fs::remove_dir(directory).ok();
    }
    written.map_err(|cause| {
        let error = Error::io(path, cause).context("cannot write to a disk store's directory");
        error.with_hint("Name one that the server may write to. A relative path starts at the data directory.")
    })
}
