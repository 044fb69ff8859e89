//! The format that a listener's parameters choose.

use super::avro::AvroEncoder;
use super::debezium::{DebeziumEncoder, DebeziumSettings, Decimals};
use super::{Event, JsonEncoder};
use crate::connect::Params;
use crate::error::{Code, Error, Result};

pub enum Format {
    Text(TextEncoder),
    Avro(AvroEncoder),
}

/// The formats that are JSON.
pub enum TextEncoder {
    Json(JsonEncoder),
    Debezium(DebeziumEncoder),
}

impl Format {
    /// Reads `format`, and Debezium's `schemas`, `decimals` and `serverName`.
    pub fn of(params: &Params) -> Result<Format> {
        let name = params.choice("format", &["json", "debezium", "avro"].map(|name| (name, name)))?;
        if name == Some("debezium") {
            let decimals = [("precise", Decimals::Precise), ("string", Decimals::String), ("double", Decimals::Double)];
            return Ok(Format::Text(TextEncoder::Debezium(DebeziumEncoder::new(DebeziumSettings {
                server_name: params.get("serverName").map(str::to_owned),
                schemas: params.boolean("schemas")?.unwrap_or(false),
                decimals: params.choice("decimals", &decimals)?.unwrap_or_default(),
            }))));
        }
        if let Some(key) = ["schemas", "decimals", "serverName"].iter().find(|key| params.get(key).is_some()) {
            return Err(Error::new(
                Code::INVALID_PARAMETER,
                format!("parameter \"{key}\" is only for format=debezium"),
            ));
        }
        Ok(match name {
            Some("avro") => Format::Avro(AvroEncoder::default()),
            _ => Format::Text(TextEncoder::Json(JsonEncoder::default())),
        })
    }
}

impl TextEncoder {
    pub fn is_debezium(&self) -> bool {
        matches!(self, TextEncoder::Debezium(_))
    }

    /// Writes one message.
    pub fn write(&mut self, event: &Event, out: &mut Vec<u8>) -> Result<()> {
        match self {
            TextEncoder::Json(encoder) => encoder.write(event, out),
            TextEncoder::Debezium(encoder) => encoder.write(event, out)?,
        }
        Ok(())
    }

    pub fn write_key(&mut self, event: &Event, out: &mut Vec<u8>) -> Result<()> {
        match self {
            TextEncoder::Json(encoder) => encoder.write_key(event, out),
            TextEncoder::Debezium(encoder) => encoder.write_key(event, out)?,
        }
        Ok(())
    }

    /// For a target without keys: writes the event's messages, each followed by `end`, or after an error nothing.
    pub fn write_all(&mut self, event: &Event, end: u8, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        let splits = self.is_debezium() && event.changes_key();
        let mut write = |event: &Event| self.write(event, out).map(|()| out.push(end));
        let written = match splits {
            true => write(&event.delete_of_old_key()).and_then(|()| write(&event.insert_of_new_key())),
            false => write(event),
        };
        written.inspect_err(|_| out.truncate(start))
    }
}
