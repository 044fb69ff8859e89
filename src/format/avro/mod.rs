//! Events as Avro records, with the fields of our JSON.
//!
//! Every column is a union that lists null first and defaults to it, so a schema can read the data
//! of those before it when columns come and go. A table has two schemas, which encode alike: see [`Fit`].

mod binary;
mod types;

pub use binary::Container;
use binary::{bytes, long};
use serde_json::{Value, json};
use types::{Type, legal_name};

use super::{Event, PerRoute, Route, value};
use crate::error::Result;
use crate::event::{Cell, Row, Schema};

// The branches of a union, encoded.
const NULL: u8 = 0;
const VALUE: u8 = 2;
const TEXT: u8 = 4;

/// Which of a table's schemas a record needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    #[default]
    Plain,
    /// Lets decimals, dates, times and arrays be text as well, for values such as NaN and `infinity`.
    /// It reads plain records too.
    Wide,
}

#[derive(Default)]
pub struct AvroEncoder {
    plans: PerRoute<Plan>,
}

struct Plan {
    /// The table's name, alias and namespace, encoded.
    names: Vec<u8>,
    /// The field's name and the type, for each column.
    columns: Vec<(String, Type)>,
}

impl AvroEncoder {
    pub fn write_key(&mut self, event: &Event, out: &mut Vec<u8>) -> Result<Fit> {
        let plan = self.plans.get(&event.route, Plan::new);
        Ok(plan.write_cells(event.schema(), event.key_cells(), out)?.0)
    }

    pub fn write(&mut self, event: &Event, out: &mut Vec<u8>) -> Result<Fit> {
        let plan = self.plans.get(&event.route, Plan::new);
        long(out, event.sequence as i64);
        out.extend_from_slice(&plan.names);
        bytes(out, &[event.op() as u8]);
        long(out, event.header.timestamp);
        // An LSN is short enough for its length to take one byte.
        let length_at = out.len();
        out.push(0);
        value::write_lsn(out, event.header.transaction);
        out[length_at] = 2 * (out.len() - length_at - 1) as u8;

        let mut fit = Fit::Plain;
        out.push(if event.has_key() { VALUE } else { NULL });
        if event.has_key() {
            fit = plan.write_cells(event.schema(), event.key_cells(), out)?.0;
        }
        let mut incomplete = [None; 2];
        for (image, incomplete) in [&event.before, &event.after].into_iter().zip(&mut incomplete) {
            out.push(if image.is_some() { VALUE } else { NULL });
            if let Some(row) = image {
                let (needed, complete) = plan.write_cells(event.schema(), row.cells().enumerate(), out)?;
                fit = fit.max(needed);
                *incomplete = (!complete).then_some(row);
            }
        }
        incomplete.into_iter().for_each(|row| plan.write_unsent_names(row, out));
        out.push(u8::from(event.possible_duplicate));
        Ok(fit)
    }
}

impl Plan {
    fn new(route: &Route) -> Plan {
        let mut names = Vec::new();
        bytes(&mut names, route.schema.table.to_string().as_bytes());
        for name in [&route.clauses.alias, &route.clauses.namespace] {
            names.push(if name.is_some() { VALUE } else { NULL });
            name.iter().for_each(|name| bytes(&mut names, name.as_bytes()));
        }
        let columns = route.schema.columns.iter().map(|column| (legal_name(&column.name), Type::of(column)));
        Plan { names, columns: columns.collect() }
    }

    /// Returns the schema that the cells need, and whether all of them were sent.
    fn write_cells<'a>(
        &self,
        schema: &Schema,
        cells: impl Iterator<Item = (usize, Cell<'a>)>,
        out: &mut Vec<u8>,
    ) -> Result<(Fit, bool)> {
        let (mut fit, mut complete) = (Fit::Plain, true);
        for (position, cell) in cells {
            if let Cell::Text(text) = cell {
                let needed = self.columns[position].1.write(text, out);
                fit = fit.max(needed.ok_or_else(|| value::unfit(&schema.columns[position], text, "Avro"))?);
            } else {
                complete &= cell == Cell::Null;
                out.push(NULL);
            }
        }
        Ok((fit, complete))
    }

    fn write_unsent_names(&self, row: Option<&Row>, out: &mut Vec<u8>) {
        if let Some(row) = row {
            let unsent = || row.cells().zip(&self.columns).filter(|(cell, _)| *cell == Cell::Absent);
            long(out, unsent().count() as i64);
            unsent().for_each(|(_, (name, _))| bytes(out, name.as_bytes()));
        }
        long(out, 0);
    }
}

pub fn key_schema(route: &Route, fit: Fit) -> String {
    key_record(route, fit).to_string()
}

pub fn event_schema(route: &Route, fit: Fit) -> String {
    let field = |name: &str, schema: Value| json!({"name": name, "type": schema});
    let optional = |name: &str, schema: Value| json!({"name": name, "type": ["null", schema], "default": null});
    let names = |name: &str| json!({"name": name, "type": {"type": "array", "items": "string"}, "default": []});
    let columns = (0..route.schema.columns.len()).map(|position| column_field(&route.schema, position, fit));
    let fields = vec![
        field("sequence", json!("long")),
        field("object_name", json!("string")),
        optional("alias", json!("string")),
        optional("namespace", json!("string")),
        field("change_op", json!("string")),
        field("timestamp", json!({"type": "long", "logicalType": "timestamp-micros"})),
        field("transaction", json!("string")),
        optional("key", key_record(route, fit)),
        optional("before_image", record(route, "Row", columns.collect())),
        optional("after_image", json!("Row")),
        names("unknown_before"),
        names("unchanged"),
        field("possible_duplicate", json!("boolean")),
    ];
    record(route, "Event", fields).to_string()
}

fn key_record(route: &Route, fit: Fit) -> Value {
    let fields = route.schema.key.iter().map(|&position| column_field(&route.schema, position, fit));
    record(route, "Key", fields.collect())
}

fn record(route: &Route, name: &str, fields: Vec<Value>) -> Value {
    let table = &route.schema.table;
    let given = route.clauses.namespace.iter().flat_map(|namespace| namespace.split('.'));
    let parts = given.chain([table.schema.as_str(), &table.name]).filter(|part| !part.is_empty());
    let namespace = parts.map(legal_name).collect::<Vec<_>>().join(".");
    json!({"type": "record", "name": name, "namespace": namespace, "fields": fields})
}

fn column_field(schema: &Schema, position: usize, fit: Fit) -> Value {
    let column = &schema.columns[position];
    let mut field = json!({"name": legal_name(&column.name), "type": Type::of(column).schema(fit), "default": null});
    // With its former names, a renamed column reads its values in older records.
    let former = column.former_names.iter().filter(|name| schema.position(name).is_none());
    let aliases: Vec<String> = former.map(|name| legal_name(name)).collect();
    if !aliases.is_empty() {
        field["aliases"] = aliases.into();
    }
    field
}
