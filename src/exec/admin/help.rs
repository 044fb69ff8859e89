//! `HELP`: the statements, procedures and views, a line for each.

use super::answer::{Columns, Kind, answer, row};
use super::procedures::PROCEDURES;
use super::views::VIEWS;
use crate::error::{Code, Error, Result};
use crate::exec::Outcome;

pub const COLUMNS: Columns = &[("statement", Kind::Text), ("purpose", Kind::Text)];

const STATEMENTS: &[(&str, &str)] = &[
    (
        "CREATE ASYNCEVENTLISTENER name (LISTENERCLASS 'class' INITPARAMS 'text'\n  \
         [MANUALSTART bool] [ENABLEBATCHCONFLATION bool] [BATCHSIZE n]\n  \
         [BATCHTIMEINTERVAL ms] [ENABLEPERSISTENCE bool] [DISKSTORENAME store]\n  \
         [MAXQUEUEMEMORY mb] [ALERTTHRESHOLD ms] [MAXRETRYATTEMPTS n]\n  \
         [INCLUDE 'tables'] [EXCLUDE 'tables'] [SNAPSHOT bool])\n  [SERVER GROUPS (group, ...)]",
        "Makes a queue and its target. The classes are\nDBSynchronizer, KafkaPublisher, CacheSynchronizer,\n\
         FileWriter, Webhook, and your own programs",
    ),
    ("ALTER ASYNCEVENTLISTENER name ([INITPARAMS 'text'] option...)", "Changes a listener, and keeps its queue"),
    ("DROP ASYNCEVENTLISTENER [IF EXISTS] name [CASCADE]", "CASCADE detaches it and abandons its events"),
    (
        "CREATE SOURCE name (SOURCETYPE 'postgres' INITPARAMS 'url=...'\n  \
         INCLUDE 'tables' [EXCLUDE 'tables'] [INSERTONLY 'tables']\n  \
         [EXCLUDECOLUMNS 'columns'] [SNAPSHOT bool])\n  [ASYNCEVENTLISTENER (listener, ...)] [SERVER GROUPS (group, ...)]",
        "Copies tables from PostgreSQL and follows them",
    ),
    (
        "CREATE SOURCE name (SOURCETYPE 'eventtable' INITPARAMS 'url=...'\n  \
         [POLLPERIOD ms] [POLLQUANTITY n] [DELIVERYTYPE ORDERED | UNORDERED]\n  \
         [ASSUREDONCEDELIVERY bool] [FILTERFUTUREEVENTS bool]) ...",
        "Polls a table of events",
    ),
    ("ALTER SOURCE name ([INITPARAMS 'text'] option...)", "Changes a source while it runs"),
    ("ALTER SOURCE name SET ASYNCEVENTLISTENER ([listener, ...])", "Replaces its listeners"),
    ("DROP SOURCE [IF EXISTS] name", "Also drops the slot that it made"),
    ("CREATE TABLE name (...) [ASYNCEVENTLISTENER (listener, ...)]", "Makes a hosted table"),
    ("ALTER TABLE name SET ASYNCEVENTLISTENER ([listener, ...])", "Replaces its listeners"),
    ("SELECT, INSERT, PUT INTO, UPDATE, DELETE, COPY, TRUNCATE", "Read and write one hosted table"),
    (
        "MAPPINGS [FOR listener] SOURCE 'table' [TOPIC t] [SUBJECT s] [ALIAS a]\n  \
         [NAMESPACE n] [ROOTKEYLEN n] [TABLE 'table'] [KEY (column, ...)]\n  \
         [COLUMNS (column [AS name], ...)] [OPERATIONS (INSERT, ...)]\n  \
         [WHERE (condition)] [MAP m] [MODE m] [CONVERTTOUPSERT bool], ...",
        "Says where a table's changes go, and which",
    ),
    ("MAPPINGS [FOR listener] EXIT /+ program arguments +/", "Has a program map the other tables"),
    (
        "OPTIONS [FOR listener] IGNORE NOMAPPINGS, CONFLUENT REPOSITORY url,\n  \
         NAMESPACE 'n', ROTATE SIZE 64M, ROTATE DELAY seconds",
        "Sets what holds for all mappings",
    ),
    ("DROP MAPPINGS [FOR listener] [SOURCE 'table' | EXIT]", "Drops one entry, or all with their options"),
    ("CREATE | ALTER DISKSTORE name [('directory' [mb], ...)] [MAXLOGSIZE mb]", "Says where backlogs go, and how much"),
    ("DROP DISKSTORE [IF EXISTS] name", "Drops a store that no listener uses"),
    ("CREATE | ALTER USER name PASSWORD 'text' [ROLE admin | writer | monitor]", "Makes a user, or changes one"),
    ("DROP USER [IF EXISTS] name", "Drops a user"),
    ("SHOW TABLES [IN schema]", "Lists the hosted tables"),
    ("DESCRIBE table", "Lists the columns of a table or view"),
    (
        "SHOW CREATE ALL | MAPPINGS [FOR listener]\n  | {ASYNCEVENTLISTENER | SOURCE | DISKSTORE | TABLE | USER} name",
        "Prints definitions as statements",
    ),
    ("HELP [words]", "Lists these lines, or those with the words"),
];

pub fn run(topic: Option<&str>) -> Result<Outcome> {
    let lines = (STATEMENTS.iter().map(|&(statement, purpose)| (statement.to_owned(), purpose)))
        .chain(PROCEDURES.iter().map(|procedure| (format!("CALL {}", procedure.signature()), procedure.purpose)))
        .chain(VIEWS.iter().map(|view| (format!("SELECT * FROM SYS.{}", view.name.to_uppercase()), view.purpose)));
    let topic = topic.unwrap_or_default().to_lowercase();
    let is_wanted = |(statement, purpose): &(String, &str)| {
        let line = format!("{statement} {purpose}").to_lowercase();
        topic.split_whitespace().all(|word| line.contains(word))
    };
    let rows: Vec<_> = lines.filter(is_wanted).map(|(statement, purpose)| row![statement, purpose]).collect();
    if rows.is_empty() {
        let error = Error::new(Code::UNDEFINED_OBJECT, format!("there is no help on \"{topic}\""));
        return Err(error.with_hint("HELP alone lists everything."));
    }
    Ok(answer(COLUMNS, rows))
}
