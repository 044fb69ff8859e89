//! What a statement gives back. Values are PostgreSQL's text, as everywhere.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::event::Row;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub type_oid: u32,
    pub type_modifier: i32,
}

/// What a statement takes and returns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub parameter_oids: Vec<u32>,
    pub fields: Option<Arc<[Field]>>,
}

/// A tag is the start of PostgreSQL's command tag, such as `INSERT 0` or `CREATE TABLE`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    Done {
        tag: Cow<'static, str>,
        count: Option<u64>,
    },
    Rows {
        tag: Cow<'static, str>,
        fields: Arc<[Field]>,
        rows: Vec<Row>,
    },
    /// The client is to send data.
    CopyIn {
        columns: usize,
    },
    /// One line to a message; `count` leaves out the header.
    CopyOut {
        columns: usize,
        lines: Vec<Bytes>,
        count: u64,
    },
}

impl Outcome {
    pub fn done(tag: &'static str) -> Outcome {
        Outcome::Done { tag: tag.into(), count: None }
    }
}

/// Sent to the client beside a result: as a notice if its code is 00000, and otherwise as a warning.
pub type Notice = Error;
