//! Disk stores and their segment files.
//!
//! A segment belongs to one queue and is only appended to. Each of its records is a block's bytes.
//! It is deleted whole, once no queue reads it and the checkpoint on disk does not name it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, OpenOptions};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::catalog::{Directory, DiskStoreDefinition, Id};
use crate::error::{Error, Result};
use crate::storage::{self, Format, RecordHeader, Space};

const FORMAT: Format = Format { kind: *b"QUEU", version: 1 };
const MB: u64 = 1 << 20;
/// Larger segments would keep too much that is already delivered.
const LARGEST_SEGMENT: u64 = 64 * MB;

/// The directories that hold one member's segments.
pub struct Disks {
    data_dir: PathBuf,
    /// Starts each file's name, so that servers can share a directory.
    instance: String,
    next_segment: AtomicU64,
    volumes: Mutex<BTreeMap<VolumeId, Arc<Volume>>>,
    /// By number, every segment that is in use. A sweep spares them, under whatever path it meets them.
    in_use: Arc<Mutex<BTreeSet<u64>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct VolumeId {
    store: Id,
    directory: PathBuf,
}

/// One store's share of one directory.
struct Volume {
    id: VolumeId,
    path: PathBuf,
    prefix: String,
    used: AtomicU64,
    space: Space,
    in_use: Arc<Mutex<BTreeSet<u64>>>,
}

/// A segment, as a checkpoint names it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SegmentEntry {
    volume: VolumeId,
    pub number: u64,
    pub bytes: u64,
}

impl Disks {
    /// Opens the segments that a checkpoint names. Others that an earlier process left are deleted.
    pub fn open(data_dir: &Path, instance: String, kept: &[SegmentEntry]) -> Result<(Disks, Vec<Arc<Segment>>)> {
        let numbers: BTreeSet<u64> = kept.iter().map(|entry| entry.number).collect();
        let next_segment = AtomicU64::new(numbers.last().map_or(1, |last| last + 1));
        let in_use = Arc::new(Mutex::new(numbers));
        let disks = Disks { data_dir: data_dir.to_owned(), instance, next_segment, volumes: Mutex::default(), in_use };
        let segments = kept.iter().map(|entry| Segment::reopen(disks.volume(&entry.volume), entry));
        let segments = segments.collect::<Result<_>>()?;
        Ok((disks, segments))
    }

    pub fn store(self: &Arc<Disks>, definition: &DiskStoreDefinition) -> DiskStore {
        let in_data_dir = [Directory { path: "queues".into(), limit_mb: None }];
        let directories = if definition.directories.is_empty() { &in_data_dir[..] } else { &definition.directories };
        let volumes = directories.iter().map(|directory| {
            let id = VolumeId { store: definition.id, directory: directory.path.clone() };
            (self.volume(&id), directory.limit_mb.map_or(u64::MAX, |mb| u64::from(mb) * MB))
        });
        let volumes: Vec<_> = volumes.collect();
        // A small store needs small segments, or it would free nothing until it was empty.
        let smallest = volumes.iter().map(|(_, limit)| limit / 8).min().unwrap_or(u64::MAX);
        let segment_bytes = LARGEST_SEGMENT.min(smallest).min(u64::from(definition.max_log_size_mb) * MB);
        DiskStore { disks: self.clone(), volumes, segment_bytes, promised: AtomicU64::new(0) }
    }

    /// An empty file that is to take the bytes of another member's segment.
    pub fn create_like(&self, entry: &SegmentEntry) -> Result<Arc<Segment>> {
        self.create(self.volume(&entry.volume))
    }

    fn create(&self, volume: Arc<Volume>) -> Result<Arc<Segment>> {
        let segment = Segment::new(volume, self.next_segment.fetch_add(1, Relaxed), false);
        fs::create_dir_all(&segment.volume.path)
            .and_then(|()| OpenOptions::new().write(true).create_new(true).mode(0o600).open(&segment.path))
            .map_err(|cause| Error::io(&segment.path, cause))?;
        Ok(Arc::new(segment))
    }

    fn volume(&self, id: &VolumeId) -> Arc<Volume> {
        let mut volumes = self.volumes.lock();
        let volume = volumes.entry(id.clone()).or_insert_with(|| {
            let (path, prefix) = (self.data_dir.join(&id.directory), format!("{}-{}-", self.instance, id.store));
            let (space, in_use) = (Space::new(&path), self.in_use.clone());
            let volume = Volume { id: id.clone(), space, path, prefix, used: AtomicU64::new(0), in_use };
            if let Err(cause) = volume.sweep() {
                // Apply cannot fail. A directory that cannot be used reports no space, which stops writers.
                tracing::error!("cannot use a disk store's directory: {}", Error::io(&volume.path, cause));
            }
            Arc::new(volume)
        });
        volume.clone()
    }
}

impl Volume {
    fn sweep(&self) -> std::io::Result<()> {
        fs::create_dir_all(&self.path)?;
        for file in fs::read_dir(&self.path)? {
            let path = file?.path();
            let number = path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix(&self.prefix)?.parse().ok());
            if number.is_some_and(|number| !self.in_use.lock().contains(&number)) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn room(&self, limit: u64) -> u64 {
        limit.saturating_sub(self.used.load(Relaxed)).min(self.space.available())
    }
}

pub struct DiskStore {
    disks: Arc<Disks>,
    /// Each with its limit in bytes.
    volumes: Vec<(Arc<Volume>, u64)>,
    segment_bytes: u64,
    /// What its queues hold in memory, which the next checkpoint will write.
    promised: AtomicU64,
}

impl DiskStore {
    /// The bytes of events that it can still take.
    pub fn room(&self) -> u64 {
        let room: u64 = self.volumes.iter().map(|(volume, limit)| volume.room(*limit)).sum();
        room.saturating_sub(self.promised.load(Relaxed))
    }

    pub fn used(&self) -> u64 {
        let on_disk: u64 = self.volumes.iter().map(|(volume, _)| volume.used.load(Relaxed)).sum();
        on_disk + self.promised.load(Relaxed)
    }

    pub fn percent_full(&self) -> u64 {
        let used = self.used();
        100 * used / (used + self.room()).max(1)
    }

    /// The most that one record should take.
    pub(super) fn record_bytes(&self) -> u64 {
        self.segment_bytes.min(MB)
    }

    pub(super) fn promise(&self, before: u64, now: u64) {
        self.promised.fetch_add(now.wrapping_sub(before), Relaxed);
    }

    /// Appends a record to a queue's `current` segment, or to a new one. Returns where it starts.
    pub(super) fn write(&self, current: &mut Weak<Segment>, payload: &[u8]) -> Result<(Arc<Segment>, u64)> {
        // Taken, so that nothing is appended after a write that failed half way.
        let open = std::mem::take(current).upgrade();
        let segment = match open.filter(|open| open.bytes() + payload.len() as u64 <= self.segment_bytes) {
            Some(segment) => segment,
            None => {
                let roomiest = self.volumes.iter().max_by_key(|(volume, limit)| volume.room(*limit));
                let segment = self.disks.create(roomiest.expect("a store has a directory").0.clone())?;
                segment.append(&[&FORMAT.header()])?;
                segment
            }
        };
        let offset = segment.bytes();
        segment.append(&[&RecordHeader::of(payload).encode(), payload])?;
        *current = Arc::downgrade(&segment);
        Ok((segment, offset))
    }
}

pub struct Segment {
    volume: Arc<Volume>,
    pub number: u64,
    path: PathBuf,
    bytes: AtomicU64,
    synced_bytes: AtomicU64,
    checkpointed: AtomicBool,
}

impl Segment {
    fn new(volume: Arc<Volume>, number: u64, checkpointed: bool) -> Segment {
        let path = volume.path.join(format!("{}{number:08}.segment", volume.prefix));
        volume.in_use.lock().insert(number);
        Segment { volume, number, path, bytes: 0.into(), synced_bytes: 0.into(), checkpointed: checkpointed.into() }
    }

    fn reopen(volume: Arc<Volume>, entry: &SegmentEntry) -> Result<Arc<Segment>> {
        let segment = Segment::new(volume, entry.number, true);
        let mut file = segment.open()?;
        FORMAT.check(&segment.path, &mut file)?;
        if file.metadata().map_err(|cause| Error::io(&segment.path, cause))?.len() < entry.bytes {
            return Err(storage::damaged(&segment.path, "it ends too early"));
        }
        segment.grow(entry.bytes);
        segment.synced_bytes.store(entry.bytes, Relaxed);
        Ok(Arc::new(segment))
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn entry(&self) -> SegmentEntry {
        SegmentEntry { volume: self.volume.id.clone(), number: self.number, bytes: self.bytes() }
    }

    /// Whether the file must outlive this process.
    pub fn set_checkpointed(&self, checkpointed: bool) {
        self.checkpointed.store(checkpointed, Relaxed);
    }

    pub fn open(&self) -> Result<File> {
        File::open(&self.path).map_err(|cause| Error::io(&self.path, cause))
    }

    pub fn append(&self, parts: &[&[u8]]) -> Result<()> {
        let appended = OpenOptions::new().write(true).open(&self.path).and_then(|file| {
            parts
                .iter()
                .try_for_each(|part| file.write_all_at(part, self.bytes()).map(|()| self.grow(part.len() as u64)))
        });
        appended.map_err(|cause| Error::io(&self.path, cause))
    }

    pub fn sync(&self) -> Result<()> {
        let bytes = self.bytes();
        let synced = self.synced_bytes.load(Relaxed);
        if synced < bytes {
            self.open()?.sync_data().map_err(|cause| Error::io(&self.path, cause))?;
            if synced == 0 {
                storage::sync_directory(&self.volume.path)?;
            }
            self.synced_bytes.store(bytes, Relaxed);
        }
        Ok(())
    }

    pub(super) fn read(&self, offset: u64) -> Result<Bytes> {
        let mut file = self.open()?;
        file.seek(SeekFrom::Start(offset)).map_err(|cause| Error::io(&self.path, cause))?;
        Ok(storage::read_record(&self.path, &mut file)?.into())
    }

    fn grow(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.volume.used.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if !self.checkpointed.load(Relaxed) {
            // A file that stays is swept at the next start.
            fs::remove_file(&self.path).ok();
            self.volume.used.fetch_sub(self.bytes(), Relaxed);
            self.volume.in_use.lock().remove(&self.number);
        }
    }
}
