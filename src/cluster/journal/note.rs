//! Small files of one record.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Code, Result};
use crate::storage::{self, Format, RecordHeader, RecordReader};

pub fn encode(format: Format, value: &impl Serialize) -> Vec<u8> {
    let payload = storage::encode(value);
    [&format.header()[..], &RecordHeader::of(&payload).encode(), &payload].concat()
}

pub fn save(path: &Path, format: Format, value: &impl Serialize) -> Result<()> {
    storage::replace_file(path, &encode(format, value))
}

/// `None` if there is no such file.
pub fn load<T: DeserializeOwned>(path: &Path, format: Format) -> Result<Option<T>> {
    match RecordReader::open(path, format) {
        Err(error) if error.code == Code::UNDEFINED_FILE => Ok(None),
        file => file?.read().map(Some),
    }
}
