//! `INITPARAMS` as a listener or a source uses it: with its file read and its variables expanded.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use java_properties::{LineContent, PropertiesIter};

use super::parts::{FILE, Keys, Part, is_one_value};
use super::{HIDDEN, Url, invalid, secret};
use crate::error::{Code, Error, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Getters take keys in any case. An empty value counts as unset.
#[derive(Clone)]
pub struct Params {
    keys: Keys,
    /// Each key with its value, by the key in lower case.
    values: BTreeMap<String, (String, String)>,
    secret_key: [u8; 32],
}

#[derive(Clone, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
}

impl Params {
    /// What is given beside `file=` wins over what is in the file.
    pub fn parse(text: &str, keys: &Keys, secret_key: &[u8; 32]) -> Result<Params> {
        let mut params = Params { keys: *keys, values: BTreeMap::new(), secret_key: *secret_key };
        let inline = keys.resolve(text)?;
        if let Some((_, path)) = inline.iter().find(|(key, _)| key == FILE) {
            let shown = if keys.is_shown(FILE, &path.replace(' ', "")) { path } else { HIDDEN };
            params.read(Path::new(&expand(path)?)).map_err(|error| error.context(format!("parameter file {shown}")))?;
        }
        for (key, value) in inline.into_iter().filter(|(key, _)| key != FILE) {
            if key == "user" && !is_one_value(value) {
                return Err(invalid("parameter \"user\" runs on into other text")
                    .with_hint("Separate parameters with commas and name each one: user=...,password=... An odd name belongs in a file=."));
            }
            params.set(key, value)?;
        }
        Ok(params)
    }

    /// For a program, whose keys are its own: every `key=value` as typed, but for a `secret` that is
    /// one of ours, which is decrypted for the list's `user`. No file is read and no variable expanded.
    pub fn free_form(text: &str, secret_key: &[u8; 32]) -> Result<Vec<(String, String)>> {
        let parts = Keys::NONE.split(text);
        let user = parts.iter().find(|part| part.key.eq_ignore_ascii_case("user")).map_or("", |part| part.value);
        let pairs = parts.iter().filter(|part| !part.key.is_empty()).map(|Part { key, value }| {
            let is_encrypted = key.eq_ignore_ascii_case("secret") && value.starts_with(secret::PREFIX);
            let value = if is_encrypted { secret::decrypt(secret_key, user, value)? } else { value.to_string() };
            Ok((key.to_string(), value))
        });
        pairs.collect()
    }

    /// A properties file that another program shares. The keys that are not among `keys` are returned, not refused.
    pub fn from_shared_file(path: &Path, keys: &Keys, secret_key: &[u8; 32]) -> Result<(Params, Vec<String>)> {
        let mut params = Params { keys: *keys, values: BTreeMap::new(), secret_key: *secret_key };
        let mut others = Vec::new();
        for (_, key, value) in read_properties(path)? {
            match keys.spelling(&key) {
                Some(key) => params.set(key, &value)?,
                None => others.push(key),
            }
        }
        Ok((params, others))
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        for (line, key, value) in read_properties(path)? {
            match self.keys.spelling(&key) {
                Some(key) if key == FILE => return Err(invalid("one parameter file cannot name another")),
                Some(key) => self.set(key, &value)?,
                None => {
                    return Err(self.keys.unknown(&Part { key: &key, value: &value }, &format!("line {line}"), false));
                }
            }
        }
        Ok(())
    }

    fn set(&mut self, key: String, value: &str) -> Result<()> {
        let value = expand(value).map_err(|error| error.context(format!("parameter \"{key}\"")))?;
        self.values.insert(key.to_ascii_lowercase(), (key, value));
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(&key.to_ascii_lowercase()).map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
    }

    pub fn required(&self, key: &str) -> Result<&str> {
        self.get(key).ok_or_else(|| {
            invalid(format!("parameter \"{key}\" is required")).with_hint(format!("Add {key}=... to INITPARAMS."))
        })
    }

    pub fn boolean(&self, key: &str) -> Result<Option<bool>> {
        self.typed(key, "true or false", parse_boolean)
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        self.typed(key, "a whole number, neither negative nor huge", |text| text.parse().ok())
    }

    /// One of `choices`, named in any case.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let names = choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        self.typed(key, &format!("one of {names}"), |text| choose(text, choices))
    }

    /// The error says that the value must be `expected`, and quotes it only if it is harmless.
    pub fn typed<T>(&self, key: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(text) = self.get(key) else { return Ok(None) };
        parse(text).map(Some).ok_or_else(|| {
            let given = if self.keys.is_shown(key, text) { format!(", not \"{text}\"") } else { String::new() };
            invalid(format!("parameter \"{key}\" must be {expected}{given}"))
        })
    }

    /// The keys that begin with `prefix`, without it, and their values.
    pub fn prefixed<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.values.values().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value.as_str())))
    }

    /// `password`, or `secret` decrypted for `user`.
    pub fn password(&self, user: &str) -> Result<Option<String>> {
        match (self.get("password"), self.get("secret")) {
            (Some(_), Some(_)) => Err(both_passwords()),
            (None, Some(text)) => secret::decrypt(&self.secret_key, user, text).map(Some),
            (password, None) => Ok(password.map(str::to_owned)),
        }
    }

    /// `user`, and `password` or `secret`. Where they are unset, those of `url`.
    pub fn login(&self, url: &Url) -> Result<Login> {
        let user = self.get("user").map(str::to_owned).or_else(|| url.login.user.clone());
        let password = self.password(user.as_deref().unwrap_or(""))?.or_else(|| url.login.password.clone());
        Ok(Login { user, password })
    }
}

/// Refuses what is no file of settings, such as a pipe, which would never end.
pub fn read_small_file(path: &Path) -> Result<Vec<u8>> {
    let metadata = std::fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(invalid("not a regular file of at most 1 MB"));
    }
    Ok(std::fs::read(path)?)
}

/// Each property's line, key and value.
fn read_properties(path: &Path) -> Result<Vec<(usize, String, String)>> {
    let bytes = match String::from_utf8(read_small_file(path)?) {
        // The reader takes Windows-1252 unless a byte order mark says otherwise.
        Ok(text) => {
            let lines = text.trim_start_matches(BYTE_ORDER_MARK).lines().map(str::trim_end);
            format!("{BYTE_ORDER_MARK}{}", lines.collect::<Vec<_>>().join("\n")).into_bytes()
        }
        Err(other) => other.into_bytes(),
    };
    let mut properties = Vec::new();
    for line in PropertiesIter::new(bytes.as_slice()) {
        let line = line.map_err(|error| {
            invalid(format!("line {} is malformed", error.line_number().unwrap_or(1)))
                .with_hint("In a properties file a backslash is written twice.")
        })?;
        if let LineContent::KVPair(key, value) = line.content() {
            properties.push((line.line_number(), key.trim().to_owned(), value.trim().to_owned()));
        }
    }
    Ok(properties)
}

fn both_passwords() -> Error {
    invalid("parameters \"password\" and \"secret\" are both given").with_hint("Keep one of them.")
}

pub fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, value)| *value)
}

pub fn parse_boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Some(true),
        "false" | "off" | "no" | "0" => Some(false),
        _ => None,
    }
}

/// Replaces each `${NAME}`. `$${` stands for `${`, and a variable's own value is left as it is.
pub fn expand(mut text: &str) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match after.split_once('}').filter(|(name, _)| is_name(name) && !before.ends_with('$')) {
            Some((name, rest)) => {
                expanded.extend([before, &variable(name)?]);
                text = rest;
            }
            None => {
                expanded.extend([before.strip_suffix('$').unwrap_or(before), "${"]);
                text = after;
            }
        }
    }
    Ok(expanded + text)
}

fn variable(name: &str) -> Result<String> {
    if name.to_ascii_uppercase().starts_with("AFTERCOMMIT_") {
        return Err(invalid(format!("${{{name}}} is the server's own setting and is never expanded"))
            .with_hint("Use a variable whose name does not begin with AFTERCOMMIT_."));
    }
    std::env::var(name).map_err(|_| {
        Error::new(Code::UNDEFINED_OBJECT, format!("the environment variable {name} is not set"))
            .with_hint("Set it in the server's environment, or write $${ for a literal ${.")
    })
}
