//! Parts of statements that the catalog keeps as they were given.

use serde::{Deserialize, Serialize};

use crate::event::{Op, TableName};

/// What a user may do. Each role includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Monitor,
    Writer,
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Role::Monitor => "monitor",
            Role::Writer => "writer",
            Role::Admin => "admin",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CacheMode {
    Push,
    Invalidate,
    Refresh,
}

impl CacheMode {
    pub const NAMES: [(&str, CacheMode); 3] =
        [("PUSH", CacheMode::Push), ("INVALIDATE", CacheMode::Invalidate), ("REFRESH", CacheMode::Refresh)];
}

/// The clauses of one `SOURCE` entry in `MAPPINGS`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MappingClauses {
    pub topic: Option<String>,
    pub subject: Option<String>,
    pub alias: Option<String>,
    pub namespace: Option<String>,
    pub root_key_length: Option<u32>,
    pub table: Option<TableName>,
    pub key: Option<Vec<String>>,
    /// Each column to send, and the name to send it under.
    pub columns: Option<Vec<(String, String)>>,
    pub operations: Option<Vec<Op>>,
    /// The expression of `WHERE`, as SQL.
    pub filter: Option<String>,
    pub map: Option<String>,
    pub mode: Option<CacheMode>,
    pub convert_to_upsert: Option<bool>,
}

impl MappingClauses {
    /// What `OPERATIONS` may list.
    pub const OPERATIONS: [(&str, Op); 4] =
        [("INSERT", Op::Insert), ("UPDATE", Op::Update), ("DELETE", Op::Delete), ("TRUNCATE", Op::Truncate)];

    /// `schema.name` or `name` in one value. Each part folds to lower case unless it is in double quotes.
    pub fn parse_table(text: &str) -> Option<TableName> {
        let (mut parts, mut quoted) = (vec![String::new()], false);
        let mut characters = text.trim().chars().peekable();
        while let Some(character) = characters.next() {
            let part = parts.last_mut().expect("never empty");
            match character {
                '"' if quoted && characters.next_if_eq(&'"').is_some() => part.push('"'),
                '"' => quoted = !quoted,
                _ if quoted => part.push(character),
                '.' => parts.push(String::new()),
                _ => part.push(character.to_ascii_lowercase()),
            }
        }
        match &parts[..] {
            _ if quoted || parts.iter().any(String::is_empty) => None,
            [name] => Some(TableName::new("public", name)),
            [schema, name] => Some(TableName::new(schema, name)),
            _ => None,
        }
    }

    /// These clauses, and those of `weaker` where they are silent.
    pub fn or(self, weaker: MappingClauses) -> MappingClauses {
        MappingClauses {
            topic: self.topic.or(weaker.topic),
            subject: self.subject.or(weaker.subject),
            alias: self.alias.or(weaker.alias),
            namespace: self.namespace.or(weaker.namespace),
            root_key_length: self.root_key_length.or(weaker.root_key_length),
            table: self.table.or(weaker.table),
            key: self.key.or(weaker.key),
            columns: self.columns.or(weaker.columns),
            operations: self.operations.or(weaker.operations),
            filter: self.filter.or(weaker.filter),
            map: self.map.or(weaker.map),
            mode: self.mode.or(weaker.mode),
            convert_to_upsert: self.convert_to_upsert.or(weaker.convert_to_upsert),
        }
    }
}

/// What `OPTIONS` sets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MappingOptions {
    pub ignore_unmapped: Option<bool>,
    pub registry: Option<String>,
    pub namespace: Option<String>,
    pub rotate_bytes: Option<u64>,
    pub rotate_seconds: Option<u64>,
}

impl MappingOptions {
    /// These options, and those of `weaker` where they are silent.
    pub fn or(self, weaker: MappingOptions) -> MappingOptions {
        MappingOptions {
            ignore_unmapped: self.ignore_unmapped.or(weaker.ignore_unmapped),
            registry: self.registry.or(weaker.registry),
            namespace: self.namespace.or(weaker.namespace),
            rotate_bytes: self.rotate_bytes.or(weaker.rotate_bytes),
            rotate_seconds: self.rotate_seconds.or(weaker.rotate_seconds),
        }
    }
}
