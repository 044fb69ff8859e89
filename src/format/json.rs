//! Our own JSON: one object an event, on one line. Every value has a form, so encoding cannot fail.

use super::array::{ArrayItem, parse_array};
use super::{Event, PerRoute, Route, json_text as json, value};
use crate::event::{Cell, Column, Row, Schema, oid};

#[derive(Clone, Copy)]
enum Kind {
    Boolean,
    Number,
    Json,
    Bytes,
    Temporal,
    Text,
}

impl Kind {
    fn of(type_oid: u32) -> Kind {
        match type_oid {
            oid::BOOL => Kind::Boolean,
            oid::INT2 | oid::INT4 | oid::INT8 | oid::OID | oid::FLOAT4 | oid::FLOAT8 => Kind::Number,
            oid::JSON | oid::JSONB => Kind::Json,
            oid::BYTEA => Kind::Bytes,
            oid::DATE | oid::TIMESTAMP | oid::TIMESTAMPTZ | oid::TIMETZ => Kind::Temporal,
            _ => Kind::Text,
        }
    }

    #[inline]
    fn write(self, text: &[u8], out: &mut Vec<u8>) {
        match self {
            Kind::Text => json::string(out, text),
            Kind::Number => json::float(out, text),
            Kind::Boolean => json::boolean(out, text == b"t"),
            // Valid JSON has line breaks only between its tokens.
            Kind::Json => out.extend(text.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte })),
            Kind::Bytes => match value::bytea(text) {
                Some(bytes) => json::base64(out, &bytes),
                None => json::string(out, text),
            },
            Kind::Temporal => {
                out.push(b'"');
                value::write_iso(out, text);
                out.push(b'"');
            }
        }
    }

    fn write_array(self, items: &[ArrayItem<'_>], out: &mut Vec<u8>) {
        out.push(b'[');
        for item in items {
            match item {
                ArrayItem::Null => out.extend(b"null"),
                ArrayItem::Text(text) => self.write(text.as_bytes(), out),
                ArrayItem::Nested(items) => self.write_array(items, out),
            }
            out.push(b',');
        }
        json::close(out, b']');
    }
}

struct Field {
    /// `"name":`
    label: String,
    kind: Kind,
    array_delimiter: Option<u8>,
}

impl Field {
    fn new(column: &Column) -> Field {
        Field {
            label: json::quoted(&column.name) + ":",
            kind: Kind::of(column.scalar_oid()),
            array_delimiter: column.array_delimiter(),
        }
    }
}

/// Writes the rows of one schema as JSON objects, without the columns that were not sent.
pub struct RowJson(Vec<Field>);

impl RowJson {
    pub fn new(schema: &Schema) -> RowJson {
        RowJson(schema.columns.iter().map(Field::new).collect())
    }

    /// Takes each cell with the position of its column. Returns whether all of them were sent.
    pub fn write_cells<'a>(&self, cells: impl Iterator<Item = (usize, Cell<'a>)>, out: &mut Vec<u8>) -> bool {
        let mut complete = true;
        out.push(b'{');
        for (column, cell) in cells {
            if cell == Cell::Absent {
                complete = false;
                continue;
            }
            let field = &self.0[column];
            out.extend_from_slice(field.label.as_bytes());
            match (cell, field.array_delimiter) {
                (Cell::Text(text), None) => field.kind.write(text, out),
                (Cell::Text(text), Some(delimiter)) => {
                    match cell.as_str().and_then(|text| parse_array(text, delimiter)) {
                        Some(items) => field.kind.write_array(&items, out),
                        // `int2vector` and `oidvector` have elements, and another syntax.
                        None => json::string(out, text),
                    }
                }
                _ => out.extend(b"null"),
            }
            out.push(b',');
        }
        json::close(out, b'}');
        complete
    }

    /// Returns whether the row, if there is one, is complete.
    fn write_image(&self, row: Option<&Row>, out: &mut Vec<u8>) -> bool {
        let Some(row) = row else {
            out.extend(b"null");
            return true;
        };
        self.write_cells(row.cells().enumerate(), out)
    }
}

struct Plan {
    /// All that stands between the sequence and the operation's letter.
    names: String,
    row: RowJson,
}

impl Plan {
    fn new(route: &Route) -> Plan {
        let table = route.schema.table.to_string();
        let names = [
            ("object_name", Some(&table)),
            ("alias", route.clauses.alias.as_ref()),
            ("namespace", route.clauses.namespace.as_ref()),
        ];
        let names = names.into_iter().filter_map(|(field, name)| Some(format!(",\"{field}\":{}", json::quoted(name?))));
        Plan { names: names.collect::<String>() + ",\"change_op\":\"", row: RowJson::new(&route.schema) }
    }

    fn write_key(&self, event: &Event, out: &mut Vec<u8>) {
        self.row.write_cells(event.key_cells(), out);
    }
}

#[derive(Default)]
pub struct JsonEncoder {
    plans: PerRoute<Plan>,
    /// The last timestamp and transaction, and their text: the events of a transaction share it.
    commit: (Option<(i64, u64)>, Vec<u8>),
}

impl JsonEncoder {
    pub fn write(&mut self, event: &Event, out: &mut Vec<u8>) {
        let plan = self.plans.get(&event.route, Plan::new);
        out.extend(b"{\"sequence\":");
        json::integer(out, event.sequence);
        out.extend_from_slice(plan.names.as_bytes());
        out.push(event.op() as u8);

        let (commit, text) = &mut self.commit;
        if commit.replace((event.header.timestamp, event.header.transaction)) != *commit {
            text.clear();
            text.extend(b"\",\"timestamp\":\"");
            value::write_instant(text, event.header.timestamp);
            text.extend(b"\",\"transaction\":\"");
            value::write_lsn(text, event.header.transaction);
            text.extend(b"\",\"key\":");
        }
        out.extend_from_slice(text);
        match event.has_key() {
            true => plan.write_key(event, out),
            false => out.extend(b"null"),
        }

        out.extend(b",\"before_image\":");
        plan.row.write_image(event.before.as_ref(), out);
        out.extend(b",\"after_image\":");
        if !plan.row.write_image(event.after.as_ref(), out) {
            out.extend(b",\"unchanged\":[");
            for name in event.unchanged() {
                json::string(out, name.as_bytes());
                out.push(b',');
            }
            json::close(out, b']');
        }
        out.extend(b",\"possible_duplicate\":");
        json::boolean(out, event.possible_duplicate);
        out.push(b'}');
    }

    /// Writes the key's columns as an object.
    pub fn write_key(&mut self, event: &Event, out: &mut Vec<u8>) {
        self.plans.get(&event.route, Plan::new).write_key(event, out);
    }
}

/// The JSON of one event. For many, keep a [`JsonEncoder`].
pub fn event_json(event: &Event) -> String {
    let mut out = Vec::new();
    JsonEncoder::default().write(event, &mut out);
    String::from_utf8(out).expect("rows hold UTF-8")
}
