//! Debezium's change events, as its PostgreSQL connector and Kafka Connect's JSON converter write them.
//!
//! One call writes one message. Splitting a key change in two, and tombstones, are left to the caller.

mod types;

use serde_json::{Value, json};
pub use types::Decimals;
use types::{Type, fields};

use super::{Event, PerRoute, Route, json_text as text, value};
use crate::error::Result;
use crate::event::{Cell, Micros, Op, Origin, Row, Schema};

#[derive(Clone, Default)]
pub struct DebeziumSettings {
    /// Debezium's `topic.prefix`.
    pub server_name: Option<String>,
    /// Whether each message is `{"schema": …, "payload": …}`.
    pub schemas: bool,
    pub decimals: Decimals,
}

pub struct DebeziumEncoder {
    settings: DebeziumSettings,
    plans: PerRoute<Plan>,
}

struct Plan {
    /// `"name":` and the type, for each column.
    columns: Vec<(String, Type)>,
    /// `{"schema":…,"payload":`, or nothing.
    key_wrapper: String,
    value_wrapper: String,
    /// The fields of `source` that never change.
    source: String,
}

impl DebeziumEncoder {
    pub fn new(settings: DebeziumSettings) -> DebeziumEncoder {
        DebeziumEncoder { settings, plans: PerRoute::default() }
    }

    pub fn write_key(&mut self, event: &Event, out: &mut Vec<u8>) -> Result<()> {
        let plan = self.plans.get(&event.route, |route| Plan::new(route, &self.settings));
        out.extend_from_slice(plan.key_wrapper.as_bytes());
        plan.write_cells(event.schema(), event.key_cells(), false, out)?;
        out.extend(self.settings.schemas.then_some(b'}'));
        Ok(())
    }

    pub fn write(&mut self, event: &Event, out: &mut Vec<u8>) -> Result<()> {
        let plan = self.plans.get(&event.route, |route| Plan::new(route, &self.settings));
        out.extend_from_slice(plan.value_wrapper.as_bytes());
        out.extend(b"{\"before\":");
        // Debezium has an old row in an update only under full identity.
        let before = event.before.as_ref().filter(|_| event.op() != Op::Update || event.schema().full_identity);
        plan.write_image(event.schema(), before, false, out)?;
        out.extend(b",\"after\":");
        plan.write_image(event.schema(), event.after.as_ref(), true, out)?;
        out.extend_from_slice(plan.source.as_bytes());
        write_position(event, out);
        out.extend(b"},\"transaction\":null,\"op\":\"");
        out.push(match event.op() {
            Op::Insert => b'c',
            Op::Copy => b'r',
            other => (other as u8).to_ascii_lowercase(),
        });
        out.push(b'"');
        write_clock(crate::event::now(), out);
        out.push(b'}');
        out.extend(self.settings.schemas.then_some(b'}'));
        Ok(())
    }
}

fn write_position(event: &Event, out: &mut Vec<u8>) {
    let header = &event.header;
    // A copied row stands where its snapshot does.
    let lsn = if header.op == Op::Copy { header.transaction } else { header.place };
    write_clock(header.timestamp, out);
    out.extend(b",\"snapshot\":\"");
    text::boolean(out, header.op == Op::Copy);
    out.extend(b"\",\"sequence\":\"[\\\"");
    text::integer(out, header.transaction);
    out.extend(b"\\\",\\\"");
    text::integer(out, lsn);
    out.extend(b"\\\"]\",\"txId\":");
    match header.xid {
        0 => out.extend(b"null"),
        xid => text::integer(out, xid),
    }
    out.extend(b",\"lsn\":");
    text::integer(out, lsn);
}

fn write_clock(micros: Micros, out: &mut Vec<u8>) {
    out.extend(b",\"ts_ms\":");
    text::integer(out, micros / 1000);
    out.extend(b",\"ts_us\":");
    text::integer(out, micros);
    out.extend(b",\"ts_ns\":");
    text::integer(out, micros.saturating_mul(1000));
}

impl Plan {
    fn new(route: &Route, settings: &DebeziumSettings) -> Plan {
        let schema = &route.schema;
        let (origin, database) = match &schema.origin {
            Origin::Captured { source, database } => (source.to_lowercase(), database.as_str()),
            Origin::Hosted => ("aftercommit".to_owned(), "aftercommit"),
        };
        let server = settings.server_name.as_ref().unwrap_or(&origin);
        let source = json!({
            "version": env!("CARGO_PKG_VERSION"), "connector": "postgresql", "name": server, "db": database,
            "schema": schema.table.schema, "table": schema.table.name, "xmin": null, "origin": null, "origin_lsn": null,
        });
        let mut source = format!(",\"source\":{source}");
        source.pop();
        let columns =
            schema.columns.iter().map(|column| (text::quoted(&column.name) + ":", Type::of(column, settings.decimals)));
        let mut plan =
            Plan { columns: columns.collect(), key_wrapper: String::new(), value_wrapper: String::new(), source };
        if settings.schemas {
            let [key, value] = plan.connect_schemas(schema, &format!("{server}.{}", schema.table));
            plan.key_wrapper = format!("{{\"schema\":{key},\"payload\":");
            plan.value_wrapper = format!("{{\"schema\":{value},\"payload\":");
        }
        plan
    }

    /// Those of the key and of the value.
    fn connect_schemas(&self, schema: &Schema, prefix: &str) -> [Value; 2] {
        let column = |position: usize| {
            let mut field = self.columns[position].1.schema();
            field["field"] = schema.columns[position].name.as_str().into();
            // Any other column may be unknown in an old row.
            field["optional"] = (!(schema.key.contains(&position) && schema.columns[position].not_null)).into();
            field
        };
        let key: Vec<Value> = schema.key.iter().copied().map(column).collect();
        let row: Vec<Value> = (0..schema.columns.len()).map(column).collect();
        let image = |field| json!({"field": field, "type": "struct", "name": format!("{prefix}.Value"), "optional": true, "fields": row});

        let mut source = fields("version string, connector string, name string, ts_ms int64");
        source.push(json!({
            "field": "snapshot", "type": "string", "name": "io.debezium.data.Enum", "version": 1, "optional": true, "default": "false",
            "parameters": {"allowed": "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"},
        }));
        source.extend(fields("db string, sequence string?, ts_us int64?, ts_ns int64?, schema string, table string"));
        source.extend(fields("txId int64?, lsn int64?, xmin int64?, origin string?, origin_lsn int64?"));
        let mut envelope = vec![
            image("before"),
            image("after"),
            json!({
                "field": "source", "type": "struct", "name": "io.debezium.connector.postgresql.Source", "version": 1,
                "optional": false, "fields": source,
            }),
            json!({
                "field": "transaction", "type": "struct", "name": "event.block", "version": 1, "optional": true,
                "fields": fields("id string, total_order int64, data_collection_order int64"),
            }),
        ];
        envelope.extend(fields("op string, ts_ms int64?, ts_us int64?, ts_ns int64?"));
        [
            json!({"type": "struct", "name": format!("{prefix}.Key"), "optional": false, "fields": key}),
            json!({"type": "struct", "name": format!("{prefix}.Envelope"), "version": 2, "optional": false, "fields": envelope}),
        ]
    }

    fn write_image(&self, schema: &Schema, row: Option<&Row>, is_new: bool, out: &mut Vec<u8>) -> Result<()> {
        let Some(row) = row else {
            out.extend(b"null");
            return Ok(());
        };
        self.write_cells(schema, row.cells().enumerate(), is_new, out)
    }

    fn write_cells<'a>(
        &self,
        schema: &Schema,
        cells: impl Iterator<Item = (usize, Cell<'a>)>,
        is_new: bool,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        out.push(b'{');
        for (position, cell) in cells {
            let (label, column_type) = &self.columns[position];
            out.extend_from_slice(label.as_bytes());
            match cell {
                Cell::Text(value) => column_type.write(value, out).ok_or_else(|| {
                    value::unfit(&schema.columns[position], value, "Debezium's encoding")
                        .with_hint("Set decimals=string for NaN and infinite numerics, or use format=json.")
                })?,
                Cell::Absent if is_new => column_type.write_unavailable(out),
                Cell::Absent | Cell::Null => out.extend(b"null"),
            }
            out.push(b',');
        }
        text::close(out, b'}');
        Ok(())
    }
}
