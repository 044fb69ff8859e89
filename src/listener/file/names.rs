//! The names of output files. No topic leaves the directory or takes another's name.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::format::Route;

/// Leaves room, within the usual 255 bytes, for the rest of the template and for rotation.
const MAX_TOPIC_BYTES: usize = 160;

/// A path in which `*` stands for the topic.
#[derive(Clone)]
pub struct Template {
    /// Absolute, and without a `*`.
    pub directory: PathBuf,
    rest: String,
}

impl Template {
    pub fn new(path: &str) -> Result<Template> {
        let fixed = &path[..path.find('*').unwrap_or(path.len())];
        let (directory, rest) = path.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
        let directory = Path::new(".").join(directory);
        let directory = std::path::absolute(&directory).map_err(|cause| Error::io(&directory, cause))?;
        Ok(Template { directory, rest: rest.to_owned() })
    }

    /// The one file, if the path has no `*`.
    pub fn single_file(&self) -> Option<PathBuf> {
        (!self.rest.contains('*')).then(|| self.directory.join(&self.rest))
    }

    /// With its dot, or empty. A dot in a topic begins none.
    pub fn extension(&self) -> &str {
        let end = self.rest.rsplit(['*', '/']).next().unwrap_or_default();
        end.rfind('.').map_or("", |dot| &end[dot..])
    }

    pub fn path(&self, route: &Route) -> PathBuf {
        let table = &route.schema.table;
        let topic = match &route.clauses.topic {
            Some(topic) => escape(topic),
            // Else "a.b".c and a."b.c" would share a file.
            None => format!("{}.{}", escape(&table.schema).replace('.', "%2E"), escape(&table.name)),
        };
        self.directory.join(self.rest.replace('*', &shorten(topic)))
    }
}

fn escape(name: &str) -> String {
    let mut escaped = String::from(if name.is_empty() { "%" } else { "" });
    for (index, character) in name.char_indices() {
        match character.is_ascii_control() || matches!((index, character), (_, '/' | '\\' | '%') | (0, '.')) {
            true => write!(escaped, "%{:02X}", character as u8).expect("a string takes any text"),
            false => escaped.push(character),
        }
    }
    escaped
}

fn shorten(topic: String) -> String {
    if topic.len() <= MAX_TOPIC_BYTES {
        return topic;
    }
    let digest = ring::digest::digest(&ring::digest::SHA256, topic.as_bytes());
    format!("{}%%{}", &topic[..topic.floor_char_boundary(MAX_TOPIC_BYTES - 18)], hex::encode(&digest.as_ref()[..8]))
}

/// `orders.avro` becomes `orders.20270102T100000.000000Z-000000000042.avro.part`.
pub fn part_name(path: &Path, extension: &str, first_sequence: u64) -> PathBuf {
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ");
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(extension).unwrap_or(&name);
    path.with_file_name(format!("{stem}.{time}-{first_sequence:012}{extension}.part"))
}

pub fn finished_name(part: &Path) -> PathBuf {
    part.with_extension("")
}
