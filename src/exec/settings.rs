//! A connection's settings, as `SET` and `SHOW` know them.
//!
//! A value is honoured or refused, never ignored where it would change a result.

use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use jiff::tz::TimeZone;

use super::hosted;
use crate::connect::parse_boolean;
use crate::error::{Code, Error, Result};
use crate::table::time_zone;

/// The release of PostgreSQL whose catalog queries clients should send.
const SERVER_VERSION: &str = concat!("15.0 (aftercommit ", env!("CARGO_PKG_VERSION"), ")");
const IDLE_TIMEOUT: &str = "idle_in_transaction_session_timeout";
const MAX_CUSTOM_SETTINGS: usize = 1000;

enum Rule {
    Fixed,
    Text,
    Boolean,
    Duration,
    /// Any of these, in any case.
    OneOf(&'static [&'static str]),
    /// The default under any of these spellings, and no other value.
    Only(&'static [&'static str]),
}

const ISOLATION: Rule = Rule::OneOf(&["read committed", "read uncommitted"]);
const ON: Rule = Rule::Only(&["on", "true", "yes", "1"]);
const NEVER: Rule = Rule::Only(&["0"]);
const MESSAGE_LEVELS: &[&str] =
    &["debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "info", "notice", "warning", "error"];

/// Name, default and what it may be set to. Clients are told of changes to those in [`REPORTED`].
const KNOWN: &[(&str, &str, Rule)] = &[
    ("application_name", "", Rule::Text),
    ("bytea_output", "hex", Rule::Only(&["hex"])),
    ("client_encoding", "UTF8", Rule::Only(&["utf8", "utf-8", "'utf-8'", "unicode", "sql_ascii"])),
    ("client_min_messages", "notice", Rule::OneOf(MESSAGE_LEVELS)),
    ("DateStyle", "ISO, MDY", Rule::Only(&["iso", "iso, mdy", "iso,mdy", "mdy"])),
    ("default_transaction_isolation", "read committed", ISOLATION),
    ("default_transaction_read_only", "off", Rule::Boolean),
    ("extra_float_digits", "1", Rule::OneOf(&["1", "2", "3"])),
    (IDLE_TIMEOUT, "10min", Rule::Duration),
    ("integer_datetimes", "on", Rule::Fixed),
    ("IntervalStyle", "postgres", Rule::Only(&["postgres"])),
    ("lock_timeout", "0", NEVER),
    ("password_encryption", "scram-sha-256", Rule::Only(&["scram-sha-256"])),
    ("search_path", "public", Rule::Text),
    ("server_encoding", "UTF8", Rule::Fixed),
    ("server_version", SERVER_VERSION, Rule::Fixed),
    ("server_version_num", "150000", Rule::Fixed),
    ("session_authorization", "", Rule::Fixed),
    ("standard_conforming_strings", "on", ON),
    ("statement_timeout", "0", Rule::Duration),
    ("synchronous_commit", "on", Rule::Only(&["on", "off", "local", "remote_write", "remote_apply"])),
    ("TimeZone", "UTC", Rule::Text),
    ("transaction_isolation", "read committed", ISOLATION),
    ("transaction_read_only", "off", Rule::Boolean),
    ("transaction_timeout", "0", NEVER),
    // pg_dump's scripts set these, which concern things that do not exist here.
    ("check_function_bodies", "on", Rule::Boolean),
    ("default_table_access_method", "heap", Rule::Only(&["heap"])),
    ("default_tablespace", "", Rule::Only(&[""])),
    ("row_security", "on", Rule::Boolean),
    ("xmloption", "content", Rule::OneOf(&["content", "document"])),
];

const REPORTED: &[&str] = &[
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "integer_datetimes",
    "IntervalStyle",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];

/// Cheap to clone, which is how a transaction remembers what to go back to.
#[derive(Clone)]
pub struct Settings(Arc<Values>);

#[derive(Clone)]
struct Values {
    /// What was set, by the name as [`KNOWN`] spells it.
    given: OrdMap<String, String>,
    time_zone: Option<TimeZone>,
    statement_timeout: Duration,
    idle_timeout: Duration,
    read_only: bool,
}

impl Settings {
    pub fn new(user: &str) -> Settings {
        Settings::of(OrdMap::unit("session_authorization".into(), user.into())).expect("the defaults are valid")
    }

    fn of(given: OrdMap<String, String>) -> Result<Settings> {
        let get = |name| lookup(&given, name).unwrap_or_default();
        let timeout = |name| duration(get(name)).ok_or_else(|| invalid(name, get(name)));
        Ok(Settings(Arc::new(Values {
            time_zone: time_zone(get("TimeZone"))?,
            statement_timeout: timeout("statement_timeout")?,
            idle_timeout: timeout(IDLE_TIMEOUT)?,
            read_only: get("transaction_read_only") == "on",
            given,
        })))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        lookup(&self.0.given, &spelling(name))
    }

    /// The name as `SHOW` spells it, and the value.
    pub fn show(&self, name: &str) -> Result<(String, &str)> {
        Ok((spelling(name), self.get(name).ok_or_else(|| unknown(name))?))
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, &str)> {
        KNOWN.iter().filter_map(|&(name, ..)| Some((name, self.get(name)?)))
    }

    /// What a client that knows `earlier` has to be told.
    pub fn changes_since<'a>(&'a self, earlier: Option<&'a Settings>) -> impl Iterator<Item = (&'a str, &'a str)> {
        let same = earlier.is_some_and(|earlier| Arc::ptr_eq(&self.0, &earlier.0));
        let names = if same { &[] } else { REPORTED };
        let values = names.iter().filter_map(|&name| Some((name, self.get(name)?)));
        values.filter(move |&(name, value)| earlier.and_then(|earlier| earlier.get(name)) != Some(value))
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, mut given) = (spelling(name), self.0.given.clone());
        let value = match KNOWN.iter().find(|known| known.0 == name) {
            Some((_, default, rule)) => rule.check(&name, default, value)?,
            None if !name.contains('.') => return Err(unknown(&name)),
            None if given.len() >= MAX_CUSTOM_SETTINGS && !given.contains_key(&name) => {
                let message = format!("a connection can have at most {MAX_CUSTOM_SETTINGS} settings");
                return Err(Error::new(Code::LIMIT_EXCEEDED, message));
            }
            None => value,
        };
        given.insert(name, value.into());
        *self = Settings::of(given)?;
        Ok(())
    }

    /// Gives a setting the value that it has in `origin`.
    pub fn reset(&mut self, name: &str, origin: &Settings) -> Result<()> {
        let (name, mut given) = (spelling(name), self.0.given.clone());
        if origin.get(&name).is_none() && !name.contains('.') {
            return Err(unknown(&name));
        }
        match origin.0.given.get(&name) {
            Some(value) => given.insert(name, value.clone()),
            None => given.remove(&name),
        };
        *self = Settings::of(given)?;
        Ok(())
    }

    /// Hands over what statements on tables and views go by.
    pub(super) fn pass_to(&self, settings: &mut hosted::Settings) {
        settings.search_path = schemas(self.get("search_path").unwrap_or_default(), &settings.user);
        settings.read_only = self.read_only();
        settings.time_zone = self.time_zone().and(self.get("TimeZone")).map(str::to_owned);
    }

    /// `None` for UTC.
    pub fn time_zone(&self) -> Option<&TimeZone> {
        self.0.time_zone.as_ref()
    }

    pub fn read_only(&self) -> bool {
        self.0.read_only
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        Some(self.0.statement_timeout).filter(|timeout| !timeout.is_zero())
    }

    /// How long a transaction that holds locks may wait for its client.
    pub fn idle_timeout(&self) -> Option<Duration> {
        Some(self.0.idle_timeout).filter(|timeout| !timeout.is_zero())
    }

    /// Whether `client_min_messages` lets a notice or warning of this code through.
    pub fn shows(&self, code: Code) -> bool {
        match self.get("client_min_messages") {
            Some("error") => false,
            Some("warning") => code != Code::NOTICE,
            _ => true,
        }
    }
}

impl Rule {
    /// The value to keep.
    fn check<'a>(&self, name: &str, default: &'a str, value: &'a str) -> Result<&'a str> {
        let among = |choices: &[&'a str]| choices.iter().copied().find(|one| one.eq_ignore_ascii_case(value.trim()));
        let refused = |choices: &str| {
            Error::new(Code::NOT_SUPPORTED, format!("{name} \"{value}\" is not supported"))
                .with_hint(format!("This server works with {choices}."))
        };
        match self {
            Rule::Fixed => Err(Error::new(Code::from_text("55P02"), format!("parameter \"{name}\" cannot be changed"))),
            Rule::Text | Rule::Duration => Ok(value),
            Rule::Boolean => {
                parse_boolean(value.trim()).map(|on| if on { "on" } else { "off" }).ok_or_else(|| invalid(name, value))
            }
            Rule::OneOf(choices) => among(choices).ok_or_else(|| refused(&choices.join(" or "))),
            Rule::Only(spellings) => among(spellings).map(|_| default).ok_or_else(|| refused(&format!("'{default}'"))),
        }
    }
}

fn spelling(name: &str) -> String {
    KNOWN
        .iter()
        .find(|known| known.0.eq_ignore_ascii_case(name))
        .map_or_else(|| name.to_lowercase(), |known| known.0.into())
}

fn lookup<'a>(given: &'a OrdMap<String, String>, name: &str) -> Option<&'a str> {
    given.get(name).map(String::as_str).or_else(|| match name {
        "transaction_read_only" => lookup(given, "default_transaction_read_only"),
        "transaction_isolation" => lookup(given, "default_transaction_isolation"),
        _ => KNOWN.iter().find(|known| known.0 == name).map(|known| known.1),
    })
}

fn unknown(name: &str) -> Error {
    Error::new(Code::UNDEFINED_OBJECT, format!("unrecognized configuration parameter \"{name}\""))
        .with_hint("SHOW ALL lists the settings of this server.")
}

fn invalid(name: &str, value: &str) -> Error {
    Error::new(Code::INVALID_PARAMETER, format!("invalid value for parameter \"{name}\": \"{value}\""))
}

/// Milliseconds, unless a unit follows.
fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("", 1e-3), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("h", 3600.0), ("d", 86400.0)];
    let (_, seconds) = units.into_iter().find(|(name, _)| *name == unit.trim())?;
    let duration = Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()?;
    (duration.as_millis() <= i32::MAX as u128).then_some(duration)
}

fn schemas(search_path: &str, user: &str) -> Vec<String> {
    let mut quoted = false;
    let entries = search_path.split(|letter| {
        quoted ^= letter == '"';
        letter == ',' && !quoted
    });
    let schema = |entry: &str| match entry.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some("$user") => user.into(),
        Some(name) => name.replace("\"\"", "\""),
        None => entry.to_ascii_lowercase(),
    };
    entries.map(str::trim).map(schema).collect()
}
