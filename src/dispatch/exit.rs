//! `MAPPINGS EXIT`: a user's program that maps the tables that no entry names.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;

use crate::connect::choose;
use crate::error::{Code, Error, Result};
use crate::event::TableName;
use crate::listener::program;
use crate::sql::{CacheMode, MappingClauses};

const TIMEOUT: Duration = Duration::from_secs(30);

/// What the program prints. Other members are ignored, as SQData ignores them.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    ignore: bool,
    topic: Option<String>,
    subject: Option<String>,
    alias: Option<String>,
    namespace: Option<String>,
    rootkeylen: Option<u32>,
    table: Option<String>,
    key: Option<Vec<String>>,
    columns: Option<Vec<ColumnChoice>>,
    operations: Option<Vec<String>>,
    r#where: Option<String>,
    map: Option<String>,
    mode: Option<String>,
    converttoupsert: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ColumnChoice {
    Named(String),
    Renamed(String, String),
}

/// Runs `command` (a program, then its arguments) with the table's name added. `None` skips the table.
pub async fn ask(listener_dir: &Path, command: &[String], table: &TableName) -> Result<Option<MappingClauses>> {
    let (name, arguments) = command.split_first().expect("the parser demands a program");
    let failure = |how: String| {
        Error::new(Code::WRONG_STATE, format!("the mappings exit \"{name}\" {how}"))
            .context(table)
            .with_hint("Correct the program, or give the table an entry with MAPPINGS SOURCE.")
    };
    let mut program = program::command(listener_dir, name)?;
    program.args(arguments).arg(table.to_string()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let not_run = |cause| failure(format!("could not be run: {cause}"));
    let child = program.spawn().map_err(not_run)?;
    let _group = program::Group::of(&child);
    let output = match tokio::time::timeout(TIMEOUT, child.wait_with_output()).await {
        Ok(output) => output.map_err(not_run)?,
        Err(_) => return Err(failure(format!("did not answer within {} seconds", TIMEOUT.as_secs()))),
    };
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        tracing::info!("mappings exit {name}: {}", line.replace(char::is_control, " "));
    }
    if !output.status.success() {
        return Err(failure(format!("refused the table ({})", output.status)));
    }
    let answer: Answer = serde_json::from_slice(&output.stdout)
        .map_err(|cause| failure(format!("did not print a JSON object of clauses: {cause}")))?;
    if answer.ignore {
        return Ok(None);
    }
    answer.clauses().map(Some).map_err(|wrong| failure(format!("printed {wrong}")))
}

impl Answer {
    /// Fails with what is wrong, in words.
    fn clauses(self) -> Result<MappingClauses, String> {
        let operation = |word: String| choose(&word, &MappingClauses::OPERATIONS).ok_or(word);
        let mode = |word: String| choose(&word, &CacheMode::NAMES).ok_or(word);
        let table = |name: String| MappingClauses::parse_table(&name).ok_or(format!("\"{name}\", which is no table"));
        let unknown = |word| format!("\"{word}\", which is no operation or mode");
        let is_blank = [&self.topic, &self.subject, &self.map].iter().any(|text| text.as_deref() == Some(""))
            || self.key.as_ref().is_some_and(Vec::is_empty)
            || self.columns.as_ref().is_some_and(Vec::is_empty)
            || self.operations.as_ref().is_some_and(Vec::is_empty);
        if is_blank {
            return Err("an empty topic, subject, map or list, where it should leave the member out".into());
        }
        let operations = self.operations.map(|words| words.into_iter().map(operation).collect::<Result<_, _>>());
        let column = |choice| match choice {
            ColumnChoice::Named(name) => (name.clone(), name),
            ColumnChoice::Renamed(name, sent_as) => (name, sent_as),
        };
        Ok(MappingClauses {
            topic: self.topic,
            subject: self.subject,
            alias: self.alias,
            namespace: self.namespace,
            root_key_length: self.rootkeylen,
            table: self.table.map(table).transpose()?,
            key: self.key,
            columns: self.columns.map(|columns| columns.into_iter().map(column).collect()),
            operations: operations.transpose().map_err(unknown)?,
            filter: self.r#where,
            map: self.map,
            mode: self.mode.map(mode).transpose().map_err(unknown)?,
            convert_to_upsert: self.converttoupsert,
        })
    }
}
