//! The table of positions: one row for each listener, with the epoch of the run that may write.

use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::statement::guarded;
use crate::connect::postgres::{quote_identifier, quote_literal};
use crate::error::{Code, Error, Result};
use crate::listener::database::session::{POSITIONS, deposed};

/// Apart from the user's tables, so that a source on this database does not capture it.
const OWN_SCHEMA: &str = "aftercommit";
const COLUMNS: &str = "(listener text PRIMARY KEY, epoch bigint NOT NULL, sequence bigint NOT NULL)";
/// An earlier run may take the row again between our ending its session and our asking.
const TRIES: u32 = 10;

/// The quoted name of the table that has this listener's row, or else of one that may have it.
pub async fn find_or_create(client: &Client, key: &str, user: &str) -> Result<String> {
    let sql = "SELECT pg_catalog.format('%I.%I', n.nspname, c.relname) \
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
        WHERE c.relname = $1::name AND c.relkind = 'r' AND c.relpersistence = 'p' \
        AND pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND pg_catalog.has_table_privilege(c.oid, 'UPDATE') \
        ORDER BY c.oid";
    let rows = client.query_typed(sql, &[(&POSITIONS, Type::TEXT)]).await?;
    let tables: Vec<String> = rows.iter().map(|row| row.get(0)).collect();
    for table in tables.iter().skip(1) {
        let sql = format!("SELECT FROM {table} WHERE listener = $1");
        if client.execute_typed(&sql, &[(&key, Type::TEXT)]).await? > 0 {
            return Ok(table.clone());
        }
    }
    match tables.into_iter().next() {
        Some(table) => Ok(table),
        None => create(client, user).await,
    }
}

/// In a schema of its own if the user may make one, and otherwise wherever the user may.
async fn create(client: &Client, user: &str) -> Result<String> {
    let sql = "SELECT name, is_new FROM ( \
            SELECT nspname::text AS name, false AS is_new FROM pg_catalog.pg_namespace n \
            WHERE pg_catalog.has_schema_privilege(oid, 'CREATE') AND pg_catalog.has_schema_privilege(oid, 'USAGE') \
            AND nspname !~ '^(pg_|information_schema$)' AND NOT EXISTS (SELECT FROM pg_catalog.pg_class c \
                WHERE relnamespace = n.oid AND relname = $2::name AND NOT pg_catalog.has_table_privilege(c.oid, 'UPDATE')) \
            UNION SELECT $1, true WHERE pg_catalog.has_database_privilege(pg_catalog.current_database(), 'CREATE') \
            AND pg_catalog.to_regnamespace($1) IS NULL \
        ) places ORDER BY name <> $1, name IS DISTINCT FROM current_schema::text, name LIMIT 1";
    let Some(place) = client.query_typed_opt(sql, &[(&OWN_SCHEMA, Type::TEXT), (&POSITIONS, Type::TEXT)]).await? else {
        let (table, user) = (format!("{OWN_SCHEMA}.{POSITIONS}"), quote_identifier(user));
        return Err(Error::new(Code::INSUFFICIENT_PRIVILEGE, "the user may not create the table for its position").with_hint(
            format!(
                "Run this at the target: CREATE SCHEMA IF NOT EXISTS {OWN_SCHEMA}; CREATE TABLE IF NOT EXISTS {table} {COLUMNS}; \
                 GRANT USAGE ON SCHEMA {OWN_SCHEMA} TO {user}; GRANT SELECT, INSERT, UPDATE ON {table} TO {user};"
            ),
        ));
    };
    let schema = quote_identifier(place.get(0));
    let table = format!("{schema}.{POSITIONS}");
    let create_schema = if place.get(1) { format!("CREATE SCHEMA IF NOT EXISTS {schema};") } else { String::new() };
    // Listeners that start together would otherwise collide in the catalog.
    let lock = format!("SELECT pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('{POSITIONS}'))");
    client.batch_execute(&format!("{lock}; {create_schema} CREATE TABLE IF NOT EXISTS {table} {COLUMNS}")).await?;
    Ok(table)
}

/// Raises the row's epoch, and returns its position.
///
/// An earlier run that stalls within a transaction holds this row, and locks on the user's tables
/// too. The row names that transaction in its `xmax`, and a user may end its own sessions. Loads are
/// ended too, since a stalled one holds the keys of its rows.
pub async fn claim(client: &Client, table: &str, key: &str, epoch: u64) -> Result<u64> {
    let (load, key) = (quote_literal(&load_prefix(key)), quote_literal(key));
    let sql = format!(
        "SET LOCAL lock_timeout = '1s'; \
         SELECT NULL FROM (SELECT pg_catalog.pg_terminate_backend(a.pid) FROM {table} p, pg_catalog.pg_stat_activity a \
             WHERE p.listener = {key} AND p.epoch <= {epoch} \
             AND (a.backend_xid = p.xmax OR pg_catalog.strpos(a.application_name, {load}) = 1 AND a.usename = session_user)) ended; \
         INSERT INTO {table} AS p (listener, epoch, sequence) VALUES ({key}, {epoch}, 0) \
         ON CONFLICT (listener) DO UPDATE SET epoch = {epoch} WHERE p.epoch <= {epoch} RETURNING sequence"
    );
    let mut tries = 1;
    let messages = loop {
        match client.simple_query(&sql).await {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) && tries < TRIES => tries += 1,
            outcome => break outcome.map_err(|error| Error::from(error).context(format!("table {table}")))?,
        }
    };
    let position = messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
        _ => None,
    });
    position.ok_or_else(deposed)
}

/// How the `application_name` of a listener's loads begins.
pub fn load_prefix(key: &str) -> String {
    format!("aftercommit load {key} ")
}

/// Takes the position that the target must have, the next one, and the count 1.
pub fn advance(table: &str, key: &str, epoch: u64) -> String {
    let row = format!("listener = {} AND epoch = {epoch} AND sequence = $1", quote_literal(key));
    guarded(&format!("UPDATE {table} SET sequence = $2 WHERE {row} RETURNING 1"), 3)
}
