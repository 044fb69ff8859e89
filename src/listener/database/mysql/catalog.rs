//! Reads tables and foreign keys from `information_schema`.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::connect::mysql::quote_literal;
use crate::error::{Code, Error, Result};
use crate::event::TableName;
use crate::listener::database::description::{CREATED_HERE, Description, Index, Kind, TargetColumn, Trigger};
use crate::listener::database::links::ForeignKey;

/// All four parts are asked for in one round trip.
pub async fn describe(connection: &mut Conn, table: &TableName) -> Result<Option<Description>> {
    let (schema, name) = (quote_literal(&table.schema), quote_literal(&table.name));
    let this = format!("table_schema = {schema} AND table_name = {name}");
    let sql = format!(
        "SELECT table_name, table_type = 'VIEW', COALESCE(e.transactions = 'YES', 0), COALESCE(table_comment, '') \
         FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine WHERE {this}; \
         SELECT column_name, column_type, data_type, \
             COALESCE(character_maximum_length, numeric_precision, 0), COALESCE(numeric_scale, datetime_precision, 0), \
             COALESCE(collation_name, ''), is_nullable = 'NO' AND column_default IS NULL, LOWER(extra), \
             column_key = 'PRI', data_type = 'timestamp' AND is_nullable = 'NO' \
         FROM information_schema.columns WHERE {this} ORDER BY ordinal_position; \
         SELECT index_name, non_unique = 0, column_name, sub_part IS NULL AND index_type = 'BTREE' \
         FROM information_schema.statistics WHERE {this} ORDER BY index_name, seq_in_index; \
         SELECT trigger_name FROM information_schema.triggers \
         WHERE event_object_schema = {schema} AND event_object_table = {name}"
    );
    let mut results = connection.query_iter(sql).await?;
    let tables: Vec<(String, bool, bool, String)> = results.collect().await?;
    let columns: Vec<ColumnRow> = results.collect().await?;
    let index_parts: Vec<(String, bool, Option<String>, bool)> = results.collect().await?;
    let triggers: Vec<String> = results.collect().await?;

    let Some((found_name, is_view, is_transactional, comment)) = tables.into_iter().next() else { return Ok(None) };
    // The server folds the names of tables, and would take two of the source's for one.
    let made_for = comment.strip_prefix(CREATED_HERE).and_then(|rest| rest.strip_prefix(" for "));
    if let Some(other) =
        made_for.filter(|other| *other != table.name && other.to_lowercase() == table.name.to_lowercase())
    {
        return Err(Error::new(
            Code::DUPLICATE_TABLE,
            format!("the target's {found_name} was made for table \"{other}\""),
        )
        .with_hint("Give one of them another name with MAPPINGS ... TABLE 'schema.name'."));
    }
    let indexes = index_parts.chunk_by(|one, other| one.0 == other.0).map(|parts| {
        let columns: Vec<String> = parts.iter().filter_map(|part| part.2.clone()).collect();
        let has_expression = columns.len() < parts.len();
        Index {
            name: parts[0].0.clone(),
            reads: if has_expression { Vec::new() } else { columns.clone() },
            columns,
            plain: !has_expression && parts.iter().all(|part| part.3),
            unique: parts[0].1,
            deferrable: false,
            primary: parts[0].0 == "PRIMARY",
        }
    });
    let trigger = |name| Trigger { name, fires_at_origin: true, fires_at_replica: true, wanted_at_replica: false };
    Ok(Some(Description {
        name: table.clone(),
        kind: match (is_view, is_transactional) {
            (true, _) => Kind::View,
            (false, true) => Kind::Table,
            (false, false) => Kind::NotTransactional,
        },
        created_here: comment.starts_with(CREATED_HERE),
        is_large: false,
        case_blind: true,
        columns: columns.into_iter().map(column).collect(),
        indexes: indexes.collect(),
        triggers: triggers.into_iter().map(trigger).collect(),
    }))
}

type ColumnRow = (String, String, String, u64, u64, String, bool, String, bool, bool);

fn column(row: ColumnRow) -> TargetColumn {
    let (name, type_name, base_type, length, scale, collation, lacks_default, extra, is_in_key, is_stamp) = row;
    let generated = extra.contains("virtual generated") || extra.contains("stored generated");
    let identity = extra.contains("auto_increment");
    let is_exact = collation.is_empty() || collation.ends_with("nopad_bin") || collation.ends_with("0900_bin");
    TargetColumn {
        name,
        type_name,
        base_type: base_type.to_lowercase(),
        length,
        scale,
        is_in_key,
        compares_loosely: !is_exact,
        replaces_null: identity || is_stamp,
        required: lacks_default && !generated && !identity,
        generated,
        identity,
        ..TargetColumn::default()
    }
}

pub async fn foreign_keys(connection: &mut Conn) -> Result<Vec<ForeignKey>> {
    let sql = "SELECT k.table_schema, k.table_name, k.constraint_name, \
            k.referenced_table_schema, k.referenced_table_name, k.referenced_column_name, \
            r.delete_rule NOT IN ('RESTRICT', 'NO ACTION'), r.update_rule NOT IN ('RESTRICT', 'NO ACTION') \
        FROM information_schema.referential_constraints r JOIN information_schema.key_column_usage k \
            ON k.constraint_schema = r.constraint_schema AND k.constraint_name = r.constraint_name \
            AND k.table_name = r.table_name \
        WHERE k.referenced_table_name IS NOT NULL ORDER BY 1, 2, 3";
    type Part = (String, String, String, String, String, String, bool, bool);
    let parts: Vec<Part> = connection.query(sql).await?;
    let keys = parts.chunk_by(|one, other| (&one.0, &one.1, &one.2) == (&other.0, &other.1, &other.2)).map(|parts| {
        let (child_schema, child, _, parent_schema, parent, _, acts_on_delete, acts_on_update) = parts[0].clone();
        ForeignKey {
            child: TableName::new(child_schema, child),
            parent: TableName::new(parent_schema, parent),
            parent_columns: parts.iter().map(|part| part.5.clone()).collect(),
            acts_on_delete,
            acts_on_update,
        }
    });
    Ok(keys.collect())
}
