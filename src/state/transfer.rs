//! A checkpoint on its way to another member: its definitions, its file and its segments, in chunks.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::checkpoint::{Checkpoint, Image, Opened};
use crate::catalog::{Catalog, Record};
use crate::error::{Error, Result};
use crate::queue::{Disks, Segment, SegmentEntry};
use crate::storage;

const CHUNK_BYTES: u64 = 1 << 20;
const DEFINITIONS_PER_CHUNK: usize = 100;
/// Holds the files of imports, so that those of a process that died are easy to remove.
pub(super) const DIRECTORY: &str = "incoming";

#[derive(Serialize, Deserialize)]
enum Chunk {
    Definitions(Vec<Record>),
    Checkpoint(Bytes),
    Segment(SegmentEntry, Bytes),
}

impl Checkpoint {
    /// All that another member needs, as chunks of about a megabyte. Blocks on the disk.
    pub fn export(self: Arc<Self>) -> Box<dyn Iterator<Item = Result<Bytes>> + Send> {
        let records = self.catalog.records_since(&Catalog::default());
        let definitions: Vec<_> =
            records.chunks(DEFINITIONS_PER_CHUNK).map(|some| Ok(Chunk::Definitions(some.to_vec()))).collect();
        let own_file = self.file.try_clone().and_then(|file| Ok((file.metadata()?.len(), file))).map_err(Error::from);
        let own_file = stretches(own_file).map(|bytes| bytes.map(Chunk::Checkpoint));
        let segments = (0..self.segments.len()).flat_map(move |index| {
            let (segment, entry) = self.segments[index].clone();
            let file = segment.open().map(|file| (entry.bytes, file));
            stretches(file).map(move |bytes| Ok(Chunk::Segment(entry.clone(), bytes?)))
        });
        let chunks = definitions.into_iter().chain(own_file).chain(segments);
        Box::new(chunks.map(|chunk| Ok(storage::encode(&chunk?).into())))
    }
}

/// The first so many bytes of a file, a chunk at a time; or the error of opening it.
fn stretches(file: Result<(u64, File)>) -> impl Iterator<Item = Result<Bytes>> {
    let length = file.as_ref().map_or(1, |(length, _)| *length);
    (0..length).step_by(CHUNK_BYTES as usize).map(move |offset| {
        let mut bytes = vec![0; CHUNK_BYTES.min(length - offset) as usize];
        file.as_ref().map_err(Error::clone)?.1.read_exact_at(&mut bytes, offset)?;
        Ok(bytes.into())
    })
}

/// Another member's checkpoint, arriving. Dropping it removes its files.
pub struct Import {
    disks: Arc<Disks>,
    path: PathBuf,
    file: File,
    definitions: Vec<Record>,
    /// By the sender's numbers.
    segments: BTreeMap<u64, Arc<Segment>>,
}

impl Import {
    pub(super) fn begin(data_dir: &Path, disks: Arc<Disks>) -> Result<Import> {
        let directory = data_dir.join(DIRECTORY);
        let path = directory.join(uuid::Uuid::new_v4().to_string());
        let file = fs::create_dir_all(directory)
            .and_then(|()| File::create(&path))
            .map_err(|cause| Error::io(&path, cause))?;
        Ok(Import { disks, path, file, definitions: Vec::new(), segments: BTreeMap::new() })
    }

    /// Takes the chunks of [`Checkpoint::export`] in order. Blocks on the disk.
    pub fn write(&mut self, chunk: &[u8]) -> Result<()> {
        match storage::decode(&self.path, chunk)? {
            Chunk::Definitions(records) => self.definitions.extend(records),
            Chunk::Checkpoint(bytes) => self.file.write_all(&bytes).map_err(|cause| Error::io(&self.path, cause))?,
            Chunk::Segment(entry, bytes) => {
                let segment = match self.segments.entry(entry.number) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(self.disks.create_like(&entry)?),
                };
                segment.append(&[&bytes])?;
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Image> {
        Opened::open(&self.path)?.read(std::mem::take(&mut self.definitions), &self.segments)
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        fs::remove_file(&self.path).ok();
    }
}
