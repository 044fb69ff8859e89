//! `SHOW CREATE`: definitions as statements that run again. What may be secret is left out of them.

use std::collections::BTreeSet;

use super::answer::{Columns, Kind, answer, row};
use super::report::source_type;
use super::{joined, relations, stores, users};
use crate::catalog::{
    Catalog, DiskStoreDefinition, ListenerDefinition, MappingEntry, Mappings, SourceDefinition, SourceKind, User,
};
use crate::connect::postgres::{quote_identifier, quote_literal, quote_table};
use crate::connect::{HIDDEN, redact_url};
use crate::error::{Code, Error, Result};
use crate::event::Op;
use crate::exec::hosted::Settings;
use crate::exec::{Notice, Outcome};
use crate::listener::Classes;
use crate::source;
use crate::sql::admin::Object;
use crate::sql::hosted::quote;
use crate::sql::{MappingOptions, Name, Patterns};

pub const COLUMNS: Columns = &[("statement", Kind::Text)];

pub fn run(catalog: &Catalog, object: &Object, settings: &Settings, notices: &mut Vec<Notice>) -> Result<Outcome> {
    let statements = match object {
        Object::All => all(catalog),
        Object::Listener(name) => vec![listener(catalog.listener(name)?)],
        Object::Store(name) => vec![store(stores::find(catalog, name)?)],
        Object::Source(name) => vec![source(catalog.source(name)?)],
        Object::User(name) => vec![user(users::find(catalog, name)?)],
        Object::Table { schema, table } => vec![relations::table(catalog, schema.as_deref(), table, settings)?.ddl()],
        Object::Mappings(None) => catalog.mappings.iter().flat_map(|(owner, given)| mappings(owner, given)).collect(),
        Object::Mappings(owner @ Some(name)) => {
            catalog.listener(name)?;
            catalog.mappings.get(owner).map(|given| mappings(owner, given)).unwrap_or_default()
        }
    };
    if statements.iter().any(|statement| statement.contains(HIDDEN)) {
        let notice = Error::new(Code::NOTICE, format!("values that may be secret are shown as {HIDDEN}"));
        notices.push(notice.with_hint("Put them back before you run this again."));
    }
    Ok(answer(COLUMNS, statements.iter().map(|statement| row![format!("{};", statement.trim_end_matches(';'))])))
}

/// Each statement comes after those that it needs, and mappings before the first event.
fn all(catalog: &Catalog) -> Vec<String> {
    let started_by_hand = catalog.listeners.values().filter(|it| it.started && it.options.manual_start);
    let stopped_by_hand = catalog.listeners.values().filter(|it| !it.started && !it.options.manual_start);
    let call = |verb, name: &Name| format!("CALL SYS.{verb}_ASYNC_EVENT_LISTENER({})", quote_literal(name.as_str()));
    (catalog.users.values().map(|it| user(it)))
        .chain(catalog.disk_stores.values().map(|it| store(it)))
        .chain(catalog.mappings.get(&None).into_iter().flat_map(|given| mappings(&None, given)))
        .chain(catalog.listeners.values().map(|it| listener(it)))
        .chain(stopped_by_hand.map(|it| call("STOP", &it.name)))
        .chain(catalog.mappings.iter().filter(|(owner, _)| owner.is_some()).flat_map(|(owner, it)| mappings(owner, it)))
        .chain(catalog.namespaces.keys().map(|schema| format!("CREATE SCHEMA {}", quote(schema))))
        .chain(catalog.tables.values().map(|table| table.ddl()))
        .chain(started_by_hand.map(|it| call("START", &it.name)))
        .chain(catalog.sources.values().map(|it| source(it)))
        .collect()
}

fn listener(listener: &ListenerDefinition) -> String {
    let options = &listener.options;
    let clauses = [
        Some(format!("LISTENERCLASS {}", quote_literal(&listener.class_name))),
        Some(format!("INITPARAMS {}", quote_literal(&Classes::redact(listener)))),
        Some(format!("MANUALSTART {}", options.manual_start)),
        Some(format!("ENABLEBATCHCONFLATION {}", options.conflation)),
        Some(format!("BATCHSIZE {}", options.batch_size)),
        Some(format!("BATCHTIMEINTERVAL {}", options.batch_interval_ms)),
        Some(format!("ENABLEPERSISTENCE {}", options.persistent)),
        options.disk_store.as_ref().map(|store| format!("DISKSTORENAME {}", name(store))),
        (!options.disk_synchronous).then(|| "DISKSYNCHRONOUS false".into()),
        Some(format!("MAXQUEUEMEMORY {}", options.max_queue_memory_mb)),
        Some(format!("ALERTTHRESHOLD {}", options.alert_threshold_ms)),
        patterns("INCLUDE", &options.filter.include),
        patterns("EXCLUDE", &options.filter.exclude),
        options.snapshot.map(|snapshot| format!("SNAPSHOT {snapshot}")),
        options.max_retry_attempts.map(|attempts| format!("MAXRETRYATTEMPTS {attempts}")),
    ];
    let (clauses, groups) = (joined(clauses.into_iter().flatten(), "\n  "), names(&listener.groups));
    format!("CREATE ASYNCEVENTLISTENER {} (\n  {clauses}\n) SERVER GROUPS ({groups})", name(&listener.name))
}

fn store(store: &DiskStoreDefinition) -> String {
    let directories = store.directories.iter().map(|directory| {
        let limit = directory.limit_mb.map_or(String::new(), |mb| format!(" {mb}"));
        format!("\n  {}{limit}", quote_literal(&directory.path.to_string_lossy()))
    });
    format!(
        "CREATE DISKSTORE {}{}\n  MAXLOGSIZE {} AUTOCOMPACT {} ALLOWFORCECOMPACTION {} COMPACTIONTHRESHOLD {}\n  \
         TIMEINTERVAL {} WRITEBUFFERSIZE {} QUEUESIZE {}",
        name(&store.name),
        joined(directories, ""),
        store.max_log_size_mb,
        store.auto_compact,
        store.allow_force_compaction,
        store.compaction_threshold,
        store.time_interval_ms,
        store.write_buffer_size,
        store.queue_size,
    )
}

fn source(source: &SourceDefinition) -> String {
    let mut clauses = vec![
        Some(format!("SOURCETYPE '{}'", source_type(source))),
        Some(format!("INITPARAMS {}", quote_literal(&source::redact(source)))),
        patterns("INCLUDE", &source.filter.include),
        patterns("EXCLUDE", &source.filter.exclude),
    ];
    match &source.kind {
        SourceKind::Postgres(options) => clauses.extend([
            patterns("INSERTONLY", &options.insert_only),
            patterns("EXCLUDECOLUMNS", &options.exclude_columns),
            options.snapshot.map(|snapshot| format!("SNAPSHOT {snapshot}")),
        ]),
        SourceKind::EventTable(options) => clauses.extend([
            Some(format!("POLLPERIOD {}", options.poll_period_ms)),
            Some(format!("POLLQUANTITY {}", options.poll_quantity)),
            Some(format!("DELIVERYTYPE {}", if options.ordered { "ORDERED" } else { "UNORDERED" })),
            Some(format!("ASSUREDONCEDELIVERY {}", options.assured_once)),
            Some(format!("FILTERFUTUREEVENTS {}", options.filter_future_events)),
        ]),
    }
    format!(
        "CREATE SOURCE {} (\n  {}\n) ASYNCEVENTLISTENER ({}) SERVER GROUPS ({})",
        name(&source.name),
        joined(clauses.into_iter().flatten(), "\n  "),
        names(&source.listeners),
        names(&source.groups),
    )
}

/// Any password that was printed here would be one that its readers know.
fn user(user: &User) -> String {
    format!("CREATE USER IF NOT EXISTS {} PASSWORD NULL ROLE {}", quote(&user.name), user.role.name())
}

fn mappings(owner: &Option<Name>, mappings: &Mappings) -> Vec<String> {
    let owner = owner.as_ref().map_or(String::new(), |listener| format!(" FOR {}", name(listener)));
    let entries = joined(mappings.entries().into_iter().map(entry).chain(mappings.exit.as_deref().map(exit)), ",\n  ");
    let entries = (!entries.is_empty()).then(|| format!("MAPPINGS{owner}\n  {entries}"));
    options(&mappings.options).map(|options| format!("OPTIONS{owner} {options}")).into_iter().chain(entries).collect()
}

pub fn entry(MappingEntry { source, clauses }: &MappingEntry) -> String {
    let text = |keyword, value: &Option<String>| Some(format!("{keyword} {}", quote_literal(value.as_ref()?)));
    let list = |keyword, items: Vec<String>| format!("{keyword} ({})", items.join(", "));
    let renamed = |(column, sent_as): &(String, String)| match column == sent_as {
        true => quote(column).into(),
        false => format!("{} AS {}", quote(column), quote(sent_as)),
    };
    let operation = |op: &Op| format!("{op:?}").to_uppercase();
    let parts = [
        text("SOURCE", &Some(source.to_string())),
        text("TOPIC", &clauses.topic),
        text("SUBJECT", &clauses.subject),
        text("ALIAS", &clauses.alias),
        text("NAMESPACE", &clauses.namespace),
        clauses.root_key_length.map(|bytes| format!("ROOTKEYLEN {bytes}")),
        text("TABLE", &clauses.table.as_ref().map(quote_table)),
        clauses.key.as_ref().map(|key| list("KEY", key.iter().map(|column| quote(column).into()).collect())),
        clauses.columns.as_ref().map(|columns| list("COLUMNS", columns.iter().map(renamed).collect())),
        clauses.operations.as_ref().map(|ops| list("OPERATIONS", ops.iter().map(operation).collect())),
        clauses.filter.as_ref().map(|filter| format!("WHERE ({filter})")),
        text("MAP", &clauses.map),
        clauses.mode.map(|mode| format!("MODE {mode:?}").to_uppercase()),
        clauses.convert_to_upsert.map(|convert| format!("CONVERTTOUPSERT {convert}")),
    ];
    joined(parts.into_iter().flatten(), " ")
}

/// A program's arguments may be anything, so none is shown.
pub fn exit(command: &[String]) -> String {
    let program = command.first().map(|program| format!("\"{program}\""));
    let words = program.into_iter().chain(command.iter().skip(1).map(|_| HIDDEN.into()));
    format!("EXIT /+ {} +/", joined(words, " "))
}

pub fn options(options: &MappingOptions) -> Option<String> {
    let parts = [
        options.ignore_unmapped.map(|ignore| format!("IGNORE NOMAPPINGS{}", if ignore { "" } else { " FALSE" })),
        options.registry.as_ref().map(|url| format!("CONFLUENT REPOSITORY {}", quote_literal(&redact_url(url)))),
        options.namespace.as_ref().map(|namespace| format!("NAMESPACE {}", quote_literal(namespace))),
        options.rotate_bytes.map(|bytes| format!("ROTATE SIZE {bytes}")),
        options.rotate_seconds.map(|seconds| format!("ROTATE DELAY {seconds}")),
    ];
    Some(joined(parts.into_iter().flatten(), ", ")).filter(|text| !text.is_empty())
}

fn patterns(keyword: &str, patterns: &Patterns) -> Option<String> {
    (!patterns.is_empty()).then(|| format!("{keyword} {}", quote_literal(&patterns.to_string())))
}

/// In quotes only if it needs them.
fn name(name: &Name) -> String {
    let is_plain =
        |(index, byte): (usize, u8)| byte.is_ascii_uppercase() || byte == b'_' || index > 0 && byte.is_ascii_digit();
    if name.as_str().bytes().enumerate().all(is_plain) { name.to_string() } else { quote_identifier(name.as_str()) }
}

fn names(names: &BTreeSet<Name>) -> String {
    joined(names.iter().map(name), ", ")
}
