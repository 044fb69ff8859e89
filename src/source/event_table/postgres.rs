//! An event table in PostgreSQL.

use async_trait::async_trait;
use postgres_protocol::escape::escape_literal;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryRow};

use super::APPLICATION_NAME;
use super::database::{Answer, Database, Dialect, Found, Key, UNFIT_KEY, key_row};
use crate::connect::Params;
use crate::connect::postgres::{Endpoint, quote_identifier, quote_table};
use crate::error::Result;
use crate::event::{Cell, Column, Schema, TableName};
use crate::source::postgres::describe;
use crate::sql::Name;

/// An event table's statistics are always out of date, and would have each poll sort the whole
/// backlog. A deletion that a crash undoes would deliver its events again, so commits are flushed.
const SETTINGS: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; \
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_memoize = off; SET jit = off; \
    SET default_transaction_isolation = 'read committed'; \
    SELECT pg_catalog.set_config('synchronous_commit', 'local', false) \
    WHERE pg_catalog.current_setting('synchronous_commit') = 'off'";

const DIALECT: Dialect = Dialect {
    quote_identifier,
    quote_literal: escape_literal,
    default_schema: "pg_catalog.current_schema()",
    now: "pg_catalog.now()",
    event_seconds: "pg_catalog.date_part('epoch', event_time)",
    by_primary_key: "",
    delete: "DELETE FROM",
    tables: "(SELECT nspname AS table_schema, relname AS table_name FROM pg_catalog.pg_class \
        JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace \
        WHERE relkind IN ('r', 'p') AND nspname !~ '^pg_' AND nspname <> 'information_schema')",
    tables_with_status_index: "(SELECT nspname AS table_schema, relname AS table_name FROM pg_catalog.pg_index \
        JOIN pg_catalog.pg_class c ON c.oid = indrelid JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace \
        JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = indkey[0] WHERE attname = 'event_status')",
};

pub struct Postgres(Client);

impl Postgres {
    pub async fn connect(params: &Params) -> Result<Postgres> {
        let client = Endpoint::new(params, APPLICATION_NAME)?.connect().await?;
        client.batch_execute(SETTINGS).await?;
        Ok(Postgres(client))
    }

    async fn rows(&self, sql: &str) -> Result<impl Iterator<Item = SimpleQueryRow> + use<>> {
        Ok(self.0.simple_query(sql).await?.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        }))
    }
}

#[async_trait]
impl Database for Postgres {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let texts = |row: SimpleQueryRow| (0..row.len()).map(|at| row.get(at).unwrap_or("").to_owned()).collect();
        Ok(self.rows(sql).await?.map(texts).collect())
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        let counts = self.0.simple_query(sql).await?.into_iter().map(|message| match message {
            SimpleQueryMessage::CommandComplete(rows) => rows,
            _ => 0,
        });
        Ok(counts.sum())
    }

    async fn describe(&mut self, source: &Name, table: &TableName) -> Result<Option<Schema>> {
        let Some(schema) = describe(&self.0, source, table).await? else { return Ok(None) };
        Ok(Some(Schema { full_identity: false, ..schema }))
    }

    async fn read(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Answer>> {
        let types =
            schema.key.iter().map(|&at| &schema.columns[at]).map(|Column { type_oid, type_modifier, .. }| {
                format!("pg_catalog.format_type({type_oid}, -1), pg_catalog.format_type({type_oid}, {type_modifier})")
            });
        let types = self.query(&format!("SELECT {}", types.collect::<Vec<_>>().join(", "))).await?.concat();
        let names: Vec<String> = schema.columns.iter().map(|it| format!("t.{}", quote_identifier(&it.name))).collect();
        let each_key = |piece: &dyn Fn(usize) -> String, separator| {
            (0..schema.key.len()).map(piece).collect::<Vec<_>>().join(separator)
        };
        let array = |part: usize| {
            let quoted = keys.iter().map(|key| format!("\"{}\"", key[part].replace('\\', "\\\\").replace('"', "\\\"")));
            let array = format!("{{{}}}", quoted.collect::<Vec<_>>().join(","));
            format!("pg_catalog.unnest({}::pg_catalog.text[])", escape_literal(&array))
        };
        // Without its modifier, since a cast to `varchar(3)` would cut a key short.
        let typed = |part: usize| format!("k.k{part}::{}", types[2 * part]);
        // Where it is the same value, as the column holds it: `char` padded, and `numeric` with its zeros.
        let as_stored = |part: usize| {
            let (plain, modified) = (typed(part), format!("k.k{part}::{}", types[2 * part + 1]));
            format!("CASE WHEN {modified} = {plain} THEN {modified} ELSE {plain} END")
        };
        let sql = format!(
            "SELECT k.n, {}, {} FROM ROWS FROM ({}) WITH ORDINALITY k({}, n) LEFT JOIN {} t ON {}",
            names.join(", "),
            each_key(&as_stored, ", "),
            each_key(&array, ", "),
            each_key(&|part| format!("k{part}"), ", "),
            quote_table(&schema.table),
            each_key(&|part| format!("{} = {}", names[schema.key[part]], typed(part)), " AND "),
        );
        let mut answers = vec![Err(UNFIT_KEY.to_owned()); keys.len()];
        for row in self.rows(&sql).await? {
            let number: usize = row.get(0).and_then(|number| number.parse().ok()).expect("an ordinal");
            answers[number - 1] = Ok(Found {
                key: key_row(schema, |part| row.get(1 + names.len() + part).into()),
                row: row.get(1 + schema.key[0]).map(|_| (1..=names.len()).map(|at| Cell::from(row.get(at))).collect()),
            });
        }
        Ok(answers)
    }
}
