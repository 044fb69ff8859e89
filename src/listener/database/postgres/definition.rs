//! The statements that create and alter tables.

use super::Postgres;
use super::types::FIRST_USER_TYPE;
use crate::connect::postgres::{quote_identifier, quote_literal, quote_table};
use crate::error::Result;
use crate::event::{Column, Schema, TableName};
use crate::listener::database::description::CREATED_HERE;
use crate::listener::database::shape::{Alteration, fill};

impl Postgres {
    pub(super) async fn statements_for(
        &mut self,
        name: &TableName,
        schema: &Schema,
        alteration: &Alteration,
    ) -> Result<Vec<String>> {
        let table = quote_table(name);
        let column = |at: &usize| quote_identifier(&schema.columns[*at].name);
        let old_value = |at: &usize| schema.columns[*at].value_in_old_rows.as_deref().map(quote_literal);
        let key = schema.key.iter().map(column).collect::<Vec<_>>().join(", ");
        let alter = |action: String| format!("ALTER TABLE {table} {action}");
        Ok(match alteration {
            Alteration::Create => {
                let types = self.types_for(&schema.columns).await?;
                let mut parts: Vec<_> =
                    types.iter().enumerate().map(|(at, it)| format!("{} {it}", column(&at))).collect();
                parts.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({key})")));
                let mut statements = self.namespace_for(name).await?;
                statements.push(format!("CREATE TABLE {table} ({})", parts.join(", ")));
                statements.push(format!("COMMENT ON TABLE {table} IS '{CREATED_HERE}'"));
                statements
            }
            Alteration::RenameFrom(former) => {
                let mut statements = self.namespace_for(name).await?;
                if former.name != name.name {
                    statements.push(format!(
                        "ALTER TABLE {} RENAME TO {}",
                        quote_table(former),
                        quote_identifier(&name.name)
                    ));
                }
                if former.schema != name.schema {
                    let renamed = quote_table(&TableName::new(&former.schema, &name.name));
                    statements.push(format!("ALTER TABLE {renamed} SET SCHEMA {}", quote_identifier(&name.schema)));
                }
                statements
            }
            Alteration::RenameColumn { from, to } => {
                vec![alter(format!("RENAME COLUMN {} TO {}", quote_identifier(from), column(to)))]
            }
            Alteration::AddColumn(at) => {
                let add = alter(format!("ADD COLUMN {} {}", column(at), self.type_for(&schema.columns[*at]).await?));
                match old_value(at) {
                    Some(value) => vec![
                        format!("{add} DEFAULT {value}"),
                        alter(format!("ALTER COLUMN {} DROP DEFAULT", column(at))),
                    ],
                    None => vec![add],
                }
            }
            Alteration::Retype { name, column: at, is_copied, .. } => {
                let wanted = self.type_for(&schema.columns[*at]).await?;
                let is_discarded = *is_copied && !self.has_cast(&table, name, &wanted).await?;
                let name = quote_identifier(name);
                let change = |action: &str| alter(format!("ALTER COLUMN {name} {action}"));
                if !is_discarded {
                    return Ok(vec![change(&format!("TYPE {wanted} USING {name}::{wanted}"))]);
                }
                let finds_rows = schema.key.is_empty() || schema.key.contains(at);
                vec![
                    if finds_rows { format!("TRUNCATE {table}") } else { change("DROP NOT NULL") },
                    change("DROP DEFAULT"),
                    change(&format!("TYPE {wanted} USING NULL /* no cast exists: a copy brings the new values */")),
                ]
            }
            Alteration::AddKey { primary } => {
                vec![alter(format!("ADD {} ({key})", if *primary { "PRIMARY KEY" } else { "UNIQUE" }))]
            }
            Alteration::Fill { name, column: at } => {
                let (name, value) = (quote_identifier(name), old_value(at).unwrap_or_default());
                vec![fill(&table, &name, &value)]
            }
        })
    }

    /// `IF NOT EXISTS` would need the right to create a schema even where there is one.
    async fn namespace_for(&mut self, table: &TableName) -> Result<Vec<String>> {
        let sql = "SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1::text::name";
        let is_missing = self.query(sql, &[&table.schema]).await?.is_empty();
        Ok(Vec::from_iter(is_missing.then(|| format!("CREATE SCHEMA {}", quote_identifier(&table.schema)))))
    }

    /// Whether PostgreSQL can cast a column to `wanted` at all. Arrays and domains are presumed to.
    async fn has_cast(&mut self, table: &str, column: &str, wanted: &str) -> Result<bool> {
        let sql = "SELECT FROM pg_catalog.pg_attribute a, pg_catalog.pg_type had, pg_catalog.pg_type wanted \
            WHERE a.attrelid = pg_catalog.to_regclass($1) AND a.attname = $2::text::name \
            AND had.oid = a.atttypid AND wanted.oid = pg_catalog.to_regtype($3) AND had.oid <> wanted.oid \
            AND 'S' NOT IN (had.typcategory, wanted.typcategory) AND 'd' NOT IN (had.typtype, wanted.typtype) \
            AND (had.typcategory, wanted.typcategory) <> ('A', 'A') \
            AND NOT EXISTS (SELECT FROM pg_catalog.pg_cast WHERE castsource = had.oid AND casttarget = wanted.oid)";
        Ok(self.query(sql, &[&table, &column, &wanted]).await?.is_empty())
    }

    async fn type_for(&mut self, column: &Column) -> Result<String> {
        Ok(self.types_for(std::slice::from_ref(column)).await?.remove(0))
    }

    /// The source's types where the target has them. For a domain that it lacks, the type that the
    /// domain is built on; for any other, `text`, which keeps each value as the source wrote it.
    async fn types_for(&mut self, columns: &[Column]) -> Result<Vec<String>> {
        let sql = "SELECT pg_catalog.to_regtype(name) IS NOT NULL, pg_catalog.format_type(oid, modifier) \
            FROM ROWS FROM (pg_catalog.unnest($1::text[]), pg_catalog.unnest($2::oid[]), pg_catalog.unnest($3::int4[])) \
            c (name, oid, modifier)";
        let names: Vec<&str> = columns.iter().map(|column| column.type_name.as_str()).collect();
        let bases: Vec<u32> = columns
            .iter()
            .map(|column| Some(column.scalar_oid()).filter(|it| *it < FIRST_USER_TYPE).unwrap_or(0))
            .collect();
        let modifiers: Vec<i32> = columns.iter().map(|column| column.type_modifier).collect();
        let rows = self.query(sql, &[&names, &bases, &modifiers]).await?;
        let choose = |(column, row): (&Column, &tokio_postgres::Row)| {
            if row.get(0) {
                return column.type_name.clone();
            }
            let is_built_in = column.scalar_oid() < FIRST_USER_TYPE;
            let is_array = column.element.is_some_and(|element| is_built_in || element.delimiter == b',');
            format!("{}{}", if is_built_in { row.get(1) } else { "text" }, if is_array { "[]" } else { "" })
        };
        Ok(columns.iter().zip(&rows).map(choose).collect())
    }
}
