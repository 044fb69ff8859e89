//! `CREATE`, `ALTER` and `DROP` of listeners, disk stores, sources and users.
//!
//! Options come in any order and at most once. As in GemFire XD they need no commas between them.

use std::collections::BTreeSet;

use sqlparser::tokenizer::Token;

use super::{Definition, Settings, mappings};
use crate::error::{Code, Error, Result};
use crate::sql::reader::{is_word, string_of};
use crate::sql::{Name, Patterns, Reader, Role, nearest};

#[derive(Debug, PartialEq)]
pub enum ListenerOption {
    ManualStart(bool),
    Conflation(bool),
    BatchSize(u32),
    BatchInterval(u32),
    Persistent(bool),
    DiskStore(Name),
    MaxQueueMemory(u32),
    AlertThreshold(u32),
    DiskSynchronous(bool),
    Include(Patterns),
    Exclude(Patterns),
    Snapshot(bool),
    MaxRetryAttempts(Option<u32>),
    /// `ISPARALLEL FALSE`, which is how every listener works.
    Serial,
}

#[derive(Debug, PartialEq)]
pub enum StoreOption {
    /// A path, and its limit in megabytes.
    Directory(String, Option<u32>),
    MaxLogSize(u32),
    AutoCompact(bool),
    AllowForceCompaction(bool),
    CompactionThreshold(u32),
    TimeInterval(u32),
    WriteBufferSize(u32),
    QueueSize(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SourceType {
    Postgres,
    EventTable,
}

#[derive(Debug, PartialEq)]
pub enum SourceOption {
    Listeners(BTreeSet<Name>),
    Include(Patterns),
    Exclude(Patterns),
    InsertOnly(Patterns),
    ExcludeColumns(Patterns),
    Snapshot(bool),
    PollPeriod(u32),
    PollQuantity(u32),
    Ordered(bool),
    AssuredOnce(bool),
    FilterFutureEvents(bool),
}

/// Each option's keyword, and how to read what follows it.
type Grammar<O> = [(&'static str, fn(&mut Reader) -> Result<O>)];

const LISTENER_OPTIONS: &Grammar<ListenerOption> = &[
    ("MANUALSTART", |reader| reader.boolean().map(ListenerOption::ManualStart)),
    ("ENABLEBATCHCONFLATION", |reader| reader.boolean().map(ListenerOption::Conflation)),
    ("BATCHSIZE", |reader| positive(reader).map(ListenerOption::BatchSize)),
    ("BATCHTIMEINTERVAL", |reader| reader.number().map(ListenerOption::BatchInterval)),
    ("ENABLEPERSISTENCE", |reader| reader.boolean().map(ListenerOption::Persistent)),
    ("DISKSTORENAME", |reader| reader.name().map(ListenerOption::DiskStore)),
    ("MAXQUEUEMEMORY", |reader| reader.number().map(ListenerOption::MaxQueueMemory)),
    ("ALERTTHRESHOLD", |reader| reader.number().map(ListenerOption::AlertThreshold)),
    ("DISKSYNCHRONOUS", |reader| reader.boolean().map(ListenerOption::DiskSynchronous)),
    ("INCLUDE", |reader| patterns(reader).map(ListenerOption::Include)),
    ("EXCLUDE", |reader| patterns(reader).map(ListenerOption::Exclude)),
    ("SNAPSHOT", |reader| reader.boolean().map(ListenerOption::Snapshot)),
    ("MAXRETRYATTEMPTS", |reader| {
        let attempts = if reader.word("DEFAULT") { None } else { Some(reader.number()?) };
        Ok(ListenerOption::MaxRetryAttempts(attempts))
    }),
    ("ISPARALLEL", |reader| match (reader.position(), reader.boolean()?) {
        (_, false) => Ok(ListenerOption::Serial),
        (position, true) => {
            Err(Error::new(Code::NOT_SUPPORTED, "a listener delivers in commit order, never in parallel")
                .with_hint("Leave ISPARALLEL out. To share the work, give several listeners their own INCLUDE.")
                .at(position))
        }
    }),
];

const STORE_OPTIONS: &Grammar<StoreOption> = &[
    ("MAXLOGSIZE", |reader| positive(reader).map(StoreOption::MaxLogSize)),
    ("AUTOCOMPACT", |reader| reader.boolean().map(StoreOption::AutoCompact)),
    ("ALLOWFORCECOMPACTION", |reader| reader.boolean().map(StoreOption::AllowForceCompaction)),
    ("COMPACTIONTHRESHOLD", |reader| match (reader.position(), reader.number()?) {
        (_, percent @ ..=100) => Ok(StoreOption::CompactionThreshold(percent)),
        (position, _) => Err(Error::new(Code::INVALID_PARAMETER, "a percentage is at most 100").at(position)),
    }),
    ("TIMEINTERVAL", |reader| reader.number().map(StoreOption::TimeInterval)),
    ("WRITEBUFFERSIZE", |reader| reader.number().map(StoreOption::WriteBufferSize)),
    ("QUEUESIZE", |reader| reader.number().map(StoreOption::QueueSize)),
];

const SOURCE_OPTIONS: &Grammar<SourceOption> = &[
    ("INCLUDE", |reader| patterns(reader).map(SourceOption::Include)),
    ("EXCLUDE", |reader| patterns(reader).map(SourceOption::Exclude)),
    ("INSERTONLY", |reader| patterns(reader).map(SourceOption::InsertOnly)),
    ("EXCLUDECOLUMNS", |reader| patterns(reader).map(SourceOption::ExcludeColumns)),
    ("SNAPSHOT", |reader| reader.boolean().map(SourceOption::Snapshot)),
    ("POLLPERIOD", |reader| positive(reader).map(SourceOption::PollPeriod)),
    ("POLLQUANTITY", |reader| positive(reader).map(SourceOption::PollQuantity)),
    ("DELIVERYTYPE", |reader| named(reader, [("ORDERED", true), ("UNORDERED", false)]).map(SourceOption::Ordered)),
    ("ASSUREDONCEDELIVERY", |reader| reader.boolean().map(SourceOption::AssuredOnce)),
    ("FILTERFUTUREEVENTS", |reader| reader.boolean().map(SourceOption::FilterFutureEvents)),
];

const SOURCE_TYPES: [(&str, SourceType); 3] =
    [("postgres", SourceType::Postgres), ("postgresql", SourceType::Postgres), ("eventtable", SourceType::EventTable)];

const KINDS: [&str; 4] = ["ASYNCEVENTLISTENER", "DISKSTORE", "SOURCE", "USER"];

pub fn parse(reader: &mut Reader) -> Result<Option<Definition>> {
    let Some(verb) = ["CREATE", "ALTER", "DROP"].into_iter().find(|verb| reader.peek_word(verb)) else {
        return Ok(None);
    };
    if reader.words(&["DROP", "MAPPINGS"]) {
        return mappings::drop(reader).map(Some);
    }
    let second = reader.peek_nth_token_ref(1);
    let Some(kind) = KINDS.into_iter().find(|kind| is_word(&second.token, kind)) else {
        let Token::Word(word) = &second.token else { return Ok(None) };
        if word.value.eq_ignore_ascii_case("LISTENER") || nearest(&word.value, KINDS).is_some() {
            reader.advance_token();
            return Err(reader.expected_one_of("a kind of object", &KINDS));
        }
        return Ok(None);
    };
    reader.words(&[verb, kind]);
    let if_not_exists = verb == "CREATE" && reader.words(&["IF", "NOT", "EXISTS"]);
    let if_exists = verb == "DROP" && reader.words(&["IF", "EXISTS"]);
    if kind == "USER" {
        let name = reader.identifier()?;
        return Ok(Some(match verb {
            "DROP" => Definition::DropUser { name, if_exists },
            _ => user(reader, name, (verb == "CREATE").then_some(if_not_exists))?,
        }));
    }
    let name = reader.name()?;
    Ok(Some(match (verb, kind) {
        ("CREATE", "ASYNCEVENTLISTENER") => {
            reader.symbol(Token::LParen)?;
            reader.one_of("LISTENERCLASS", &["LISTENERCLASS"])?;
            let class_name = reader.string()?;
            let mut settings = required_settings(reader, LISTENER_OPTIONS)?;
            settings.groups = groups(reader)?;
            Definition::CreateListener { name, if_not_exists, class_name, settings }
        }
        ("ALTER", "ASYNCEVENTLISTENER") => {
            let mut settings = altered_settings(reader, LISTENER_OPTIONS)?;
            settings.groups = groups(reader)?;
            Definition::AlterListener { name, settings }
        }
        (_, "ASYNCEVENTLISTENER") => {
            Definition::DropListener { name, if_exists, cascade: !reader.word("RESTRICT") && reader.word("CASCADE") }
        }
        ("CREATE", "DISKSTORE") => Definition::CreateStore { name, if_not_exists, options: store_options(reader)? },
        ("ALTER", "DISKSTORE") => Definition::AlterStore { name, options: store_options(reader)? },
        (_, "DISKSTORE") => Definition::DropStore { name, if_exists },
        ("CREATE", _) => {
            reader.symbol(Token::LParen)?;
            reader.one_of("SOURCETYPE", &["SOURCETYPE"])?;
            let source_type = named(reader, SOURCE_TYPES)?;
            let settings = required_settings(reader, SOURCE_OPTIONS)?;
            Definition::CreateSource { name, if_not_exists, source_type, settings: source_clauses(reader, settings)? }
        }
        ("ALTER", _) => {
            let settings = altered_settings(reader, SOURCE_OPTIONS)?;
            Definition::AlterSource { name, settings: source_clauses(reader, settings)? }
        }
        _ => Definition::DropSource { name, if_exists },
    }))
}

fn required_settings<O>(reader: &mut Reader, grammar: &Grammar<O>) -> Result<Settings<O>> {
    let position = reader.position();
    let settings = settings(reader, grammar)?;
    if settings.init_params.is_none() {
        let missing = reader.expected("INITPARAMS").at(position);
        return Err(missing.with_hint("Write INITPARAMS '' if there are no parameters."));
    }
    Ok(settings)
}

/// The parentheses may be left out if other clauses follow.
fn altered_settings<O>(reader: &mut Reader, grammar: &Grammar<O>) -> Result<Settings<O>> {
    if reader.peek_word("SERVER") || reader.word("SET") && !reader.at_end() && reader.next_word().is_some() {
        return Ok(Settings { init_params: None, options: Vec::new(), groups: None });
    }
    reader.symbol(Token::LParen)?;
    settings(reader, grammar)
}

/// Reads up to and with the closing parenthesis.
fn settings<O>(reader: &mut Reader, grammar: &Grammar<O>) -> Result<Settings<O>> {
    let mut settings = Settings { init_params: None, options: Vec::new(), groups: None };
    let mut given = Vec::new();
    loop {
        let _ = reader.consume_token(&Token::Comma);
        if reader.consume_token(&Token::RParen) {
            return Ok(settings);
        } else if reader.peek_word("LISTENERCLASS") || reader.peek_word("SOURCETYPE") {
            let error = reader.expected("an option or )");
            return Err(error.with_hint("The class or type is given once, in CREATE, and cannot be altered."));
        }
        match keyword(reader, grammar, &["INITPARAMS"], &mut given)? {
            Some(option) => settings.options.push(option),
            None => settings.init_params = Some(reader.string()?),
        }
    }
}

/// Reads one option of `grammar`, or else takes one of the `other` keywords and returns `None`.
fn keyword<O>(
    reader: &mut Reader,
    grammar: &Grammar<O>,
    other: &[&'static str],
    given: &mut Vec<&'static str>,
) -> Result<Option<O>> {
    let words: Vec<&str> = grammar.iter().map(|(word, _)| *word).chain(other.iter().copied()).collect();
    let word = once(reader, "an option", &words, given)?;
    let read = grammar.iter().find(|(candidate, _)| *candidate == word);
    read.map(|(_, read)| read(reader).map_err(|error| error.context(word))).transpose()
}

/// Takes one of `words` that is not among those `given` before.
pub(super) fn once(
    reader: &mut Reader,
    what: &str,
    words: &[&'static str],
    given: &mut Vec<&'static str>,
) -> Result<&'static str> {
    let position = reader.position();
    let word = reader.one_of(what, words)?;
    if given.contains(&word) {
        return Err(Error::new(Code::SYNTAX_ERROR, format!("{word} is given twice")).at(position));
    }
    given.push(word);
    Ok(word)
}

fn groups(reader: &mut Reader) -> Result<Option<BTreeSet<Name>>> {
    if reader.at_end() {
        return Ok(None);
    }
    reader.one_of("SERVER GROUPS or the end of the statement", &["SERVER"])?;
    reader.expect_word("GROUPS")?;
    Ok(Some(reader.list(Reader::name)?.into_iter().collect()))
}

fn source_clauses(reader: &mut Reader, mut settings: Settings<SourceOption>) -> Result<Settings<SourceOption>> {
    let mut given = Vec::new();
    while !reader.at_end() {
        reader.word("SET");
        if once(reader, "ASYNCEVENTLISTENER or SERVER GROUPS", &["ASYNCEVENTLISTENER", "SERVER"], &mut given)?
            == "SERVER"
        {
            reader.prev_token();
            settings.groups = groups(reader)?;
        } else {
            settings.options.push(SourceOption::Listeners(reader.names()?));
        }
    }
    Ok(settings)
}

fn store_options(reader: &mut Reader) -> Result<Vec<StoreOption>> {
    let (mut options, mut given) = (Vec::new(), Vec::new());
    while !reader.at_end() {
        match &reader.peek_token_ref().token {
            Token::LParen => options.extend(reader.list(directory)?),
            token if string_of(token).is_some() => options.push(directory(reader)?),
            _ => options.extend(keyword(reader, STORE_OPTIONS, &[], &mut given)?),
        }
    }
    Ok(options)
}

fn directory(reader: &mut Reader) -> Result<StoreOption> {
    let (position, path) = (reader.position(), reader.string()?);
    if path.trim().is_empty() {
        return Err(Error::new(Code::INVALID_PARAMETER, "a directory needs a path").at(position));
    }
    let has_limit = matches!(reader.peek_token_ref().token, Token::Number(..) | Token::Minus);
    Ok(StoreOption::Directory(path, has_limit.then(|| positive(reader)).transpose()?))
}

/// `create` is `None` for `ALTER`, and otherwise says whether `IF NOT EXISTS` was given.
fn user(reader: &mut Reader, name: String, create: Option<bool>) -> Result<Definition> {
    reader.word("WITH");
    let (mut password, mut role, mut given) = (None, None, Vec::new());
    while given.is_empty() || !reader.at_end() {
        if once(reader, "PASSWORD or ROLE", &["PASSWORD", "ROLE"], &mut given)? == "PASSWORD" {
            password = if create.is_some() && reader.word("NULL") { None } else { Some(reader.string()?) };
        } else {
            role = Some(named(reader, [Role::Admin, Role::Writer, Role::Monitor].map(|role| (role.name(), role)))?);
        }
    }
    let Some(if_not_exists) = create else { return Ok(Definition::AlterUser { name, password, role }) };
    if !given.contains(&"PASSWORD") {
        return Err(reader.expected("PASSWORD"));
    }
    Ok(Definition::CreateUser { name, if_not_exists, password, role: role.unwrap_or_default() })
}

/// What one of these words stands for. It may be in quotes.
pub(super) fn named<T, const N: usize>(reader: &mut Reader, choices: [(&str, T); N]) -> Result<T> {
    let wrong = reader.expected(&format!("one of {}", choices.each_ref().map(|(word, _)| *word).join(", ")));
    let found = reader.value("").map_err(|_| wrong.clone())?;
    choices.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(found.trim())).map(|(_, value)| value).ok_or(wrong)
}

pub(super) fn positive(reader: &mut Reader) -> Result<u32> {
    match (reader.position(), reader.number()?) {
        (position, 0) => Err(Error::new(Code::INVALID_PARAMETER, "the number must be at least 1").at(position)),
        (_, number) => Ok(number),
    }
}

fn patterns(reader: &mut Reader) -> Result<Patterns> {
    reader.string().map(|list| Patterns::parse(&list))
}
