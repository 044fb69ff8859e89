//! Rows as hashes that are equal where the values are, however each side's type writes them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::RandomState;
use serde_json::value::RawValue;

use crate::error::Result;
use crate::event::{Cell, Cells, Schema, oid};
use crate::format::value::{self, parse};
use crate::listener::database::Description;

pub const BUCKETS: usize = 1 << 16;
/// How much of a key is shown.
const LONGEST_LABEL: usize = 80;
/// JSON is compared as text from this depth on.
const DEEPEST_JSON: u32 = 128;

#[derive(Clone, Copy)]
pub struct Digest {
    /// Of the whole row, if the table has no key.
    pub key: u64,
    pub row: u64,
}

impl Digest {
    pub fn bucket(self) -> usize {
        self.key as usize % BUCKETS
    }
}

pub struct Digester<'a> {
    schema: &'a Schema,
    /// For each column: whether it is in the key, and its type if the target writes it another way.
    columns: Vec<(bool, Option<u32>)>,
    hasher: RandomState,
}

impl<'a> Digester<'a> {
    pub fn new(schema: &'a Schema, target: Option<&Description>) -> Digester<'a> {
        let columns = schema.columns.iter().enumerate().map(|(at, column)| {
            let is_rewritten = target.is_some_and(|target| !target.keeps_text_of(column));
            (schema.key.contains(&at), is_rewritten.then_some(column.type_oid))
        });
        Digester { schema, columns: columns.collect(), hasher: RandomState::default() }
    }

    pub fn digest(&self, row: &[u8]) -> Digest {
        let (mut key, mut all) = (self.hasher.build_hasher(), self.hasher.build_hasher());
        for (cell, &(is_key, rewritten)) in Cells::of(row).zip(&self.columns) {
            let meaning = match (cell, rewritten) {
                (Cell::Text(text), Some(type_oid)) => self.hash_meaning(type_oid, text),
                _ => None,
            };
            let hash = meaning.unwrap_or_else(|| self.hasher.hash_one(cell));
            hash.hash(&mut all);
            if is_key || self.schema.key.is_empty() {
                hash.hash(&mut key);
            }
        }
        Digest { key: key.finish(), row: all.finish() }
    }

    /// Such as `(7, EU)`.
    pub fn label(&self, row: &[u8]) -> String {
        let cells: Vec<&str> = Cells::of(row).map(|cell| cell.as_str().unwrap_or("null")).collect();
        let shown = match self.schema.key.is_empty() {
            true => cells,
            false => self.schema.key.iter().map(|&column| cells[column]).collect(),
        };
        let shown: Vec<&str> = shown.iter().map(|text| &text[..text.floor_char_boundary(LONGEST_LABEL)]).collect();
        let label = shown.join(", ");
        format!("({})", &label[..label.floor_char_boundary(LONGEST_LABEL)])
    }

    /// `None` where the text is all there is to a value.
    fn hash_meaning(&self, type_oid: u32, text: &[u8]) -> Option<u64> {
        let text_of = |text| str::from_utf8(text).ok();
        Some(match type_oid {
            oid::INT2 | oid::INT4 | oid::INT8 | oid::NUMERIC => {
                let (whole, fraction) = value::split_fraction(text);
                self.hasher.hash_one((whole, text_of(fraction)?.trim_end_matches('0')))
            }
            // Adding zero makes the two zeros one.
            oid::FLOAT4 => self.hasher.hash_one((parse::<f32>(text)? + 0.0).to_bits()),
            oid::FLOAT8 => self.hasher.hash_one((parse::<f64>(text)? + 0.0).to_bits()),
            oid::DATE | oid::TIMESTAMP | oid::TIMESTAMPTZ if text.contains(&b':') => {
                self.hasher.hash_one(value::timestamp(text)?)
            }
            oid::DATE => self.hasher.hash_one(value::date(text)?.checked_mul(value::MICROS_A_DAY)?),
            oid::TIME => self.hasher.hash_one(value::time(text)?),
            oid::BPCHAR => self.hasher.hash_one(text_of(text)?.trim_end_matches(' ')),
            oid::JSON | oid::JSONB => self.hash_json(serde_json::from_slice(text).ok()?, DEEPEST_JSON)?,
            _ => return None,
        })
    }

    /// The order of keys, blanks and spelling do not count. Every digit of a number does.
    fn hash_json(&self, json: &RawValue, depth: u32) -> Option<u64> {
        let (text, hash) = (json.get(), |inner| self.hash_json(inner, depth - 1));
        Some(match text.bytes().next()? {
            b'{' if depth > 0 => {
                let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
                let fields = fields.into_iter().map(|(name, inner)| Some((name, hash(inner)?)));
                self.hasher.hash_one(('{', fields.collect::<Option<Vec<_>>>()?))
            }
            b'[' if depth > 0 => {
                let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                self.hasher.hash_one(('[', items.into_iter().map(hash).collect::<Option<Vec<_>>>()?))
            }
            b'"' => self.hasher.hash_one(('"', serde_json::from_str::<String>(text).ok()?)),
            b'-' | b'0'..=b'9' => self.hasher.hash_one(scientific(text)?),
            _ => self.hasher.hash_one(text),
        })
    }
}

/// Whether a number is negative, its significant digits, and the power of ten of the last.
fn scientific(number: &str) -> Option<(bool, String, i64)> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let digits = digits.trim_start_matches(['-', '0']);
    let significant = digits.trim_end_matches('0');
    let power =
        i64::from(exponent.parse::<i32>().ok()?) + (digits.len() - significant.len()) as i64 - fraction.len() as i64;
    Some(if digits.is_empty() { Default::default() } else { (number.starts_with('-'), significant.into(), power) })
}

/// For each bucket of keys, the number of rows and the sum of their hashes.
#[derive(PartialEq)]
pub struct Buckets(pub Vec<(u64, u64)>);

impl Default for Buckets {
    fn default() -> Buckets {
        Buckets(vec![(0, 0); BUCKETS])
    }
}

impl Buckets {
    /// It cannot fail, but has the form of what takes a scan's rows.
    pub fn add(&mut self, digest: Digest) -> Result<()> {
        let (rows, sum) = &mut self.0[digest.bucket()];
        (*rows, *sum) = (*rows + 1, sum.wrapping_add(digest.row));
        Ok(())
    }

    pub fn rows(&self) -> u64 {
        self.0.iter().map(|(rows, _)| rows).sum()
    }
}
