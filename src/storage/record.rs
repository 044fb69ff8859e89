//! File headers and records, and files that are written once and read from start to end.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{damaged, decode, encode};
use crate::error::{Code, Error, Result};

pub const FILE_HEADER_BYTES: usize = 16;
pub const RECORD_HEADER_BYTES: usize = 12;

/// A kind of file, at the version that this build writes.
#[derive(Clone, Copy)]
pub struct Format {
    pub kind: [u8; 4],
    pub version: u32,
}

impl Format {
    pub fn header(self) -> [u8; FILE_HEADER_BYTES] {
        let mut header = [0; FILE_HEADER_BYTES];
        let mut out = &mut header[..];
        out.put_slice(b"AFTERCMT");
        out.put_slice(&self.kind);
        out.put_u32_le(self.version);
        header
    }

    /// Reads the header that opens the file at `path`.
    pub fn check(self, path: &Path, file: &mut impl Read) -> Result<()> {
        let mut found = [0; FILE_HEADER_BYTES];
        file.read_exact(&mut found).map_err(|cause| read_failure(path, cause))?;
        let (kind, mut version) = found.split_at(12);
        if kind != &self.header()[..12] {
            return Err(damaged(path, "its header is not that of this kind of file"));
        }
        match version.get_u32_le() {
            version if version == self.version => Ok(()),
            version => Err(Error::new(
                Code::NOT_SUPPORTED,
                format!("{} has format version {version}, and this build reads {}", path.display(), self.version),
            )
            .with_hint("Run the release that wrote it, or a later one.")),
        }
    }
}

#[derive(Clone, Copy)]
pub struct RecordHeader {
    pub length: u32,
    checksum: u32,
}

impl RecordHeader {
    pub fn of(payload: &[u8]) -> RecordHeader {
        let length = payload.len().try_into().expect("a record is under 4 GB");
        RecordHeader { length, checksum: crc32fast::hash(payload) }
    }

    pub fn encode(self) -> [u8; RECORD_HEADER_BYTES] {
        let mut header = [0; RECORD_HEADER_BYTES];
        let (mut fields, mut own_checksum) = header.split_at_mut(8);
        let sum = crc32fast::hash(&(u64::from(self.checksum) << 32 | u64::from(self.length)).to_le_bytes());
        fields.put_u32_le(self.length);
        fields.put_u32_le(self.checksum);
        own_checksum.put_u32_le(sum);
        header
    }

    /// `None` if these bytes are no header, so that a damaged length is never trusted.
    pub fn decode(bytes: &[u8; RECORD_HEADER_BYTES]) -> Option<RecordHeader> {
        let mut fields = &bytes[..];
        let header = RecordHeader { length: fields.get_u32_le(), checksum: fields.get_u32_le() };
        (header.encode() == *bytes).then_some(header)
    }

    pub fn matches(self, payload: &[u8]) -> bool {
        payload.len() == self.length as usize && crc32fast::hash(payload) == self.checksum
    }
}

fn read_failure(path: &Path, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => damaged(path, "it ends too early"),
        _ => Error::io(path, cause),
    }
}

pub struct RecordWriter {
    path: PathBuf,
    file: BufWriter<File>,
}

impl RecordWriter {
    pub fn create(path: &Path, format: Format) -> Result<RecordWriter> {
        let file = File::create(path).map_err(|cause| Error::io(path, cause))?;
        let mut writer = RecordWriter { path: path.to_owned(), file: BufWriter::new(file) };
        writer.put(&format.header())?;
        Ok(writer)
    }

    pub fn write(&mut self, value: &impl Serialize) -> Result<()> {
        let payload = encode(value);
        self.put(&RecordHeader::of(&payload).encode())?;
        self.put(&payload)
    }

    /// Makes the content durable. The file's name is not, until its directory is synced.
    pub fn finish(mut self) -> Result<()> {
        let synced = self.file.flush().and_then(|()| self.file.get_ref().sync_all());
        synced.map_err(|cause| Error::io(&self.path, cause))
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|cause| Error::io(&self.path, cause))
    }
}

pub struct RecordReader {
    path: PathBuf,
    file: BufReader<File>,
}

impl RecordReader {
    pub fn open(path: &Path, format: Format) -> Result<RecordReader> {
        let mut file = BufReader::new(File::open(path).map_err(|cause| Error::io(path, cause))?);
        format.check(path, &mut file)?;
        Ok(RecordReader { path: path.to_owned(), file })
    }

    pub fn read<T: DeserializeOwned>(&mut self) -> Result<T> {
        let payload = read_record(&self.path, &mut self.file)?;
        decode(&self.path, &payload)
    }
}

/// Reads the record at which `file` stands, and returns its payload.
pub fn read_record(path: &Path, file: &mut impl Read) -> Result<Vec<u8>> {
    let mut header = [0; RECORD_HEADER_BYTES];
    file.read_exact(&mut header).map_err(|cause| read_failure(path, cause))?;
    let header = RecordHeader::decode(&header).ok_or_else(|| damaged(path, "a record has no valid header"))?;
    let mut payload = vec![0; header.length as usize];
    file.read_exact(&mut payload).map_err(|cause| read_failure(path, cause))?;
    match header.matches(&payload) {
        true => Ok(payload),
        false => Err(damaged(path, "a record fails its checksum")),
    }
}
