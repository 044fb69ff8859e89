//! An event table in MySQL 8 or MariaDB 10.6, or later.

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use super::database::{Answer, Database, Dialect, Found, Key, UNFIT_KEY, key_row};
use crate::connect::Params;
use crate::connect::mysql::{self, Endpoint, Kind, TableColumn, quote_identifier};
use crate::error::Result;
use crate::event::{Cell, Column, Origin, Row, RowBuilder, Schema, TableName, oid};
use crate::sql::Name;

const DIALECT: Dialect = Dialect {
    quote_identifier,
    quote_literal: mysql::quote_literal,
    default_schema: "DATABASE()",
    now: "NOW(6)",
    event_seconds: "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', event_time) * 0.000001",
    by_primary_key: "FORCE INDEX (PRIMARY)",
    delete: "DELETE e FROM",
    tables: "(SELECT table_schema, table_name FROM information_schema.tables \
        WHERE table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema'))",
    tables_with_status_index: "(SELECT table_schema, table_name FROM information_schema.statistics \
        WHERE column_name = 'event_status' AND seq_in_index = 1)",
};

pub struct MySql {
    connection: Conn,
    /// Of the table that was described last.
    columns: Vec<TableColumn>,
}

impl MySql {
    pub async fn connect(params: &Params) -> Result<MySql> {
        let mut connection = Endpoint::new(params)?.connect().await?;
        // This level locks no gaps, where the application's triggers would wait. MariaDB would turn
        // a long list of ids into a join, and might then scan the table.
        connection.query_drop("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
        connection.query_drop("SET autocommit = 1 /*M! , in_predicate_conversion_threshold = 0 */").await?;
        Ok(MySql { connection, columns: Vec::new() })
    }

    /// `values` are the table's columns, and then the key as it was asked for.
    fn answer(&self, schema: &Schema, values: &[Value]) -> Answer {
        let (values, asked) = values.split_at(self.columns.len());
        let key = translate(schema.key.iter().map(|&at| &self.columns[at]), asked).ok();
        let key = key.filter(|key| key.cells().all(|cell| cell != Cell::Null)).ok_or(UNFIT_KEY)?;
        let row = (values[schema.key[0]] != Value::NULL).then(|| translate(&self.columns, values)).transpose()?;
        Ok(Found { key: key_row(schema, |part| key.cell(part)), row })
    }
}

fn translate<'a>(columns: impl IntoIterator<Item = &'a TableColumn>, values: &[Value]) -> Result<Row, String> {
    let (mut row, mut text) = (RowBuilder::default(), Vec::new());
    for (column, value) in columns.into_iter().zip(values) {
        let Value::Bytes(bytes) = value else {
            row.push(Cell::Null);
            continue;
        };
        text.clear();
        column.kind.to_postgres(bytes, &mut text).map_err(|error| format!("column {} {error}", column.quoted_name))?;
        row.push(Cell::Text(&text));
    }
    Ok(row.finish())
}

#[async_trait]
impl Database for MySql {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let text = |value| match value {
            Value::Bytes(bytes) => String::from_utf8(bytes).unwrap_or_default(),
            _ => String::new(),
        };
        Ok(self.connection.query_map(sql, |row: mysql_async::Row| row.unwrap().into_iter().map(text).collect()).await?)
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        self.connection.query_drop(sql).await?;
        Ok(self.connection.affected_rows())
    }

    async fn describe(&mut self, source: &Name, table: &TableName) -> Result<Option<Schema>> {
        let Some(described) = mysql::describe(&mut self.connection, table).await? else { return Ok(None) };
        self.columns = described.columns;
        let origin = Origin::Captured { source: source.to_string(), database: table.schema.clone() };
        Ok(Some(Schema { origin, ..described.schema }))
    }

    async fn read(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Answer>> {
        let parts = || schema.key.iter().map(|&at| (&schema.columns[at], &self.columns[at])).enumerate();
        let checked =
            keys.iter().map(|key| parts().map(|(part, (it, read))| checked(it, read.kind, &key[part])).collect());
        let checked: Vec<Vec<Option<&str>>> = checked.collect();
        let selected = self.columns.iter().map(|column| column.kind.select(&format!("t.{}", column.quoted_name)));
        let asked = parts().map(|(part, (_, column))| column.kind.select(&typed(part, column)));
        let paths = parts().map(|(part, _)| format!("k{part} VARCHAR(4000) CHARACTER SET utf8mb4 PATH '$[{part}]'"));
        let matches = parts().map(|(part, (_, column))| format!("t.{} = {}", column.quoted_name, typed(part, column)));
        let sql = format!(
            "SELECT k.n, {} FROM JSON_TABLE({}, '$[*]' COLUMNS (n FOR ORDINALITY, {})) k \
             LEFT JOIN {}.{} t FORCE INDEX (PRIMARY) ON {}",
            selected.chain(asked).collect::<Vec<_>>().join(", "),
            mysql::quote_literal(&serde_json::to_string(&checked).expect("texts")),
            paths.collect::<Vec<_>>().join(", "),
            quote_identifier(&schema.table.schema),
            quote_identifier(&schema.table.name),
            matches.collect::<Vec<_>>().join(" AND "),
        );
        let mut answers = vec![Err(UNFIT_KEY.to_owned()); keys.len()];
        for row in self.connection.query_map(sql, mysql_async::Row::unwrap).await? {
            let number: usize = mysql_async::from_value(row[0].clone());
            if !checked[number - 1].contains(&None) {
                answers[number - 1] = self.answer(schema, &row[1..]);
            }
        }
        Ok(answers)
    }
}

/// The text of a key's value, unless it is not of the column's type: MySQL would take `41x` for 41.
fn checked<'a>(column: &Column, kind: Kind, text: &'a str) -> Option<&'a str> {
    let fits = match (kind, column.type_oid) {
        (Kind::Integer, oid::INT2) => text.parse::<i16>().is_ok(),
        (Kind::Integer, oid::INT4) => text.parse::<i32>().is_ok(),
        (Kind::Integer, oid::INT8) => text.parse::<i64>().is_ok(),
        (Kind::Integer | Kind::Bits(_), _) => text.parse::<u64>().is_ok(),
        (Kind::Decimal { .. } | Kind::Float | Kind::Double, _) => text.parse().is_ok_and(f64::is_finite),
        (Kind::Bytes, _) => return Some(text.trim_start_matches("\\x").trim_start_matches("0x")),
        (Kind::Text, oid::UUID) => text.parse::<uuid::Uuid>().is_ok(),
        (Kind::Text, oid::VARCHAR) => text.chars().count() + 4 <= column.type_modifier as usize,
        _ => true,
    };
    fits.then_some(text)
}

/// A part of the key as its column's type, so that the index serves. It is NULL if it is no such value.
fn typed(part: usize, column: &TableColumn) -> String {
    let cast = |to: &str| format!("CAST(k.k{part} AS {to})");
    match (column.kind, &column.collation) {
        (Kind::Integer | Kind::Bits(_), _) => cast("DECIMAL(20)"),
        (Kind::Decimal { precision, scale }, _) => cast(&format!("DECIMAL({precision}, {scale})")),
        (Kind::Float, _) => cast("FLOAT"),
        (Kind::Double, _) => cast("DOUBLE"),
        (Kind::Date, _) => cast("DATE"),
        (Kind::DateTime | Kind::Timestamp, _) => cast("DATETIME(6)"),
        (Kind::Time, _) => cast("TIME(6)"),
        (Kind::Bytes, _) => format!("UNHEX(k.k{part})"),
        (Kind::Text, Some((character_set, collation))) => {
            format!("CONVERT(k.k{part} USING {character_set}) COLLATE {collation}")
        }
        (Kind::Text, None) => format!("k.k{part}"),
    }
}
