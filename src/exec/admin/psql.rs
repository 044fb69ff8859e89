//! Answers to the queries that psql and pgbench send to PostgreSQL's catalogs.
//!
//! There are no such catalogs here. A query is known by how it opens, which has stayed the same
//! from psql 15 to 18. Any other is refused, rather than answered with a guess.

use std::sync::Arc;

use super::answer::{Kind, answer, fields, row, row_of};
use super::relations::{self, SYS};
use crate::catalog::{Catalog, TableDefinition};
use crate::error::{Code, Error, Result};
use crate::event::{Row, oid};
use crate::exec::hosted::Settings;
use crate::exec::{Description, Outcome};
use crate::sql::admin::Introspection;

#[derive(Clone, Copy)]
enum Question {
    Databases,
    Schemas,
    Relations,
    /// The first step of `\d`. The next four name the relation by the id that it finds.
    Lookup,
    Properties,
    Columns,
    Indexes,
    Checks,
    /// What no table has here: foreign keys, policies, statistics, publications, parents and children.
    Absent,
    /// pgbench asks whether a table is partitioned.
    RelationKind,
}

const OPENINGS: &[(&str, Question)] = &[
    ("SELECT d.datname as \"Name\",", Question::Databases),
    ("SELECT n.nspname AS \"Name\",", Question::Schemas),
    ("SELECT n.nspname as \"Schema\", c.relname as \"Name\", CASE c.relkind", Question::Relations),
    ("SELECT c.oid, n.nspname, c.relname FROM", Question::Lookup),
    ("SELECT c.relchecks, c.relkind,", Question::Properties),
    ("SELECT a.attname, pg_catalog.format_type(a.atttypid, a.atttypmod), (SELECT", Question::Columns),
    ("SELECT c2.relname, i.indisprimary,", Question::Indexes),
    ("SELECT r.conname, pg_catalog.pg_get_constraintdef(r.oid, true) FROM", Question::Checks),
    ("SELECT true as sametable, conname,", Question::Absent),
    ("SELECT conrelid = '", Question::Absent),
    ("SELECT conname, conrelid::pg_catalog.regclass AS ontable,", Question::Absent),
    ("SELECT c.conname, a.attname, c.connoinherit,", Question::Absent),
    ("SELECT pol.polname, pol.polpermissive,", Question::Absent),
    ("SELECT oid, stxrelid::pg_catalog.regclass,", Question::Absent),
    ("SELECT pubname , NULL , NULL FROM", Question::Absent),
    ("SELECT c.oid::pg_catalog.regclass", Question::Absent),
    ("SELECT pg_catalog.pg_get_viewdef(", Question::Absent),
    ("SELECT relkind FROM pg_catalog.pg_class WHERE oid=$1::pg_catalog.regclass", Question::RelationKind),
];

impl Question {
    fn of(query: &Introspection) -> Result<Question> {
        let known = OPENINGS.iter().find(|(opening, _)| query.text.starts_with(opening));
        known.map(|&(_, question)| question).ok_or_else(|| {
            Error::new(Code::NOT_SUPPORTED, "PostgreSQL's system catalogs are not available")
                .with_hint("Use SHOW TABLES, DESCRIBE and the views of SYS, or psql's \\dt, \\d, \\dn and \\l.")
        })
    }
}

pub fn describe(query: &Introspection, declared_oids: &[u32]) -> Result<Description> {
    let mut parameter_oids = declared_oids.to_vec();
    if matches!(Question::of(query)?, Question::RelationKind) && matches!(declared_oids, [] | [0]) {
        parameter_oids = vec![oid::TEXT];
    }
    Ok(Description { parameter_oids, fields: Some(fields(&columns(query))) })
}

fn columns(query: &Introspection) -> Vec<(&str, Kind)> {
    query.headings.iter().map(|heading| (heading.as_str(), Kind::Text)).collect()
}

pub fn run(query: &Introspection, catalog: &Catalog, parameters: &Row, settings: &Settings) -> Result<Outcome> {
    let question = Question::of(query)?;
    let by_id = relations::all(catalog).find(|table| query.strings.contains(&table.id.to_string()));
    let rows = match (question, by_id) {
        (Question::Databases, _) => {
            let names = [settings.database.as_str()].into_iter().filter(|name| accepts(query, "d.datname", name));
            names.map(|name| listed(query, "", name)).collect()
        }
        (Question::Schemas, _) => {
            let mut names: Vec<_> =
                relations::schemas(catalog).filter(|name| accepts(query, "n.nspname", name)).collect();
            names.sort_unstable();
            names.into_iter().map(|name| listed(query, "", name)).collect()
        }
        (Question::Relations, _) => {
            let kinds = query.text.split_once("c.relkind IN (").and_then(|(_, rest)| rest.split(')').next());
            let tables = matching(query, catalog, settings)
                .filter(|table| kinds.is_some_and(|kinds| kinds.contains(kind(table))));
            tables.map(|table| listed(query, &table.name.schema, &table.name.name)).collect()
        }
        (Question::Lookup, _) => {
            matching(query, catalog, settings).map(|table| row![table.id, table.name.schema, table.name.name]).collect()
        }
        (Question::RelationKind, _) => {
            let name = parameters.cell(0).as_str().unwrap_or_default();
            vec![row![kind(&*relations::table(catalog, None, name, settings)?)]]
        }
        (Question::Absent, _) | (_, None) => Vec::new(),
        (Question::Properties, Some(table)) => {
            let (checks, has_key) = (table.checks.len(), !table.key.is_empty());
            vec![row![checks, kind(&table), has_key, false, false, false, false, false, false, "", "0", "", "p", "d"]]
        }
        (Question::Columns, Some(table)) => {
            let rows = table.columns.iter().map(|column| {
                let identity = column.sequence.map_or("", |sequence| if sequence.always { "a" } else { "d" });
                row![column.name, column.type_name.to_string(), column.default, column.not_null, "", identity, "", "p"]
            });
            rows.collect()
        }
        (Question::Indexes, Some(table)) => {
            let key = table.key_list();
            let (index, constraint) = (format!("USING btree ({key})"), format!("PRIMARY KEY ({key})"));
            vec![row![
                table.key_name,
                true,
                true,
                false,
                true,
                format!(" {index}"),
                constraint,
                "p",
                false,
                false,
                false,
                "0",
                false
            ]]
        }
        (Question::Checks, Some(table)) => {
            table.checks.iter().map(|it| row![it.name, format!("CHECK ({})", it.sql)]).collect()
        }
    };
    // Releases and the `+` of a command differ only in the last columns.
    let fit =
        |row: Row| -> Row { row.cells().chain(std::iter::repeat(None.into())).take(query.headings.len()).collect() };
    Ok(answer(&columns(query), rows.into_iter().map(fit)))
}

fn kind(table: &TableDefinition) -> char {
    if table.name.schema == SYS { 'v' } else { 'r' }
}

/// A line of one of psql's lists, whose columns are known by their headings.
fn listed(query: &Introspection, schema: &str, name: &str) -> Row {
    let value = |heading: &String| match heading.as_str() {
        "Schema" => Some(schema),
        "Name" => Some(name),
        "Type" => Some(if schema == SYS { "view" } else { "table" }),
        "Owner" => Some("admin"),
        "Persistence" => Some("permanent"),
        "Encoding" => Some("UTF8"),
        "Collate" | "Ctype" => Some("C"),
        _ => None,
    };
    row_of(&query.headings.iter().map(|heading| value(heading).map(str::to_owned)).collect::<Vec<_>>())
}

fn matching(
    query: &Introspection,
    catalog: &Catalog,
    settings: &Settings,
) -> impl Iterator<Item = Arc<TableDefinition>> {
    let only_visible = query.text.contains("pg_table_is_visible");
    relations::all(catalog).filter(move |table| {
        let is_visible =
            || relations::table(catalog, None, &table.name.name, settings).is_ok_and(|found| found.id == table.id);
        accepts(query, "c.relname", &table.name.name)
            && accepts(query, "n.nspname", &table.name.schema)
            && (!only_visible || is_visible())
    })
}

/// Whether `name` passes the query's test of `column`, which psql writes as `column OPERATOR(~) '^(...)$'`.
fn accepts(query: &Introspection, column: &str, name: &str) -> bool {
    let tested = query.text.split(" OPERATOR(pg_catalog.~)");
    let expressions = query.strings.iter().filter_map(|string| string.strip_prefix("^(")?.strip_suffix(")$"));
    tested.zip(expressions).all(|(before, expression)| !before.ends_with(column) || matches(expression, name))
}

/// psql turns `*` into `.*` and `?` into `.`, and puts a backslash before what is to stand for itself.
fn matches(expression: &str, name: &str) -> bool {
    let name: Vec<char> = name.chars().collect();
    // For each length of the name's start, whether the expression so far matches it.
    let mut reached: Vec<bool> = (0..=name.len()).map(|length| length == 0).collect();
    let mut symbols = expression.chars().peekable();
    while let Some(symbol) = symbols.next() {
        if symbol == '.' && symbols.next_if_eq(&'*').is_some() {
            (1..reached.len()).for_each(|length| reached[length] |= reached[length - 1]);
            continue;
        }
        let wanted = if symbol == '\\' { symbols.next() } else { Some(symbol).filter(|&symbol| symbol != '.') };
        let further =
            reached.iter().zip(&name).map(|(&so_far, &next)| so_far && wanted.is_none_or(|wanted| wanted == next));
        reached = [false].into_iter().chain(further).collect();
    }
    reached[name.len()]
}
