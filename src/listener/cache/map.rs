//! Which keys are a table's, and the record of that in Redis.

use crate::event::{Schema, TableName};

/// The entries under one prefix.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Map {
    /// Among the settings' servers.
    pub server: usize,
    pub prefix: String,
    pub key_columns: usize,
}

impl Map {
    /// For `SCAN … MATCH`. It also finds the keys of a map whose name continues this one's.
    pub fn pattern(&self) -> String {
        let escaped = self.prefix.chars().flat_map(|c| "*?[]\\".contains(c).then_some('\\').into_iter().chain([c]));
        escaped.chain(":*".chars()).collect()
    }

    pub fn holds(&self, key: &[u8]) -> bool {
        let Some(values) = key.strip_prefix(self.prefix.as_bytes()) else { return false };
        let (mut bytes, mut separators) = (values.iter(), 0);
        while let Some(byte) = bytes.next() {
            match byte {
                b'\\' => drop(bytes.next()),
                b':' => separators += 1,
                _ => {}
            }
        }
        values.starts_with(b":") && separators == self.key_columns
    }
}

/// That a table was written to a map. Redis keeps each as a field of the position's hash, so that the
/// map can be emptied once its entries are no longer kept current.
#[derive(Clone, PartialEq)]
pub struct Claim {
    pub table: TableName,
    pub map: Map,
}

impl Claim {
    pub fn field(&self) -> String {
        let Claim { table, map } = self;
        format!("map:{}", serde_json::json!([table.schema, table.name, map.prefix, map.key_columns]))
    }

    pub fn of_field(field: &str, server: usize) -> Option<Claim> {
        let (schema, name, prefix, key_columns) = serde_json::from_str(field.strip_prefix("map:")?).ok()?;
        Some(Claim { table: TableName { schema, name }, map: Map { server, prefix, key_columns } })
    }

    /// Under its present name or an earlier one.
    pub fn is_of(&self, schema: &Schema) -> bool {
        schema.names().any(|name| *name == self.table)
    }
}
