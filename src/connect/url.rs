//! Connection URLs. Unlike a web address, one may begin with `jdbc:` and list several hosts.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::params::{Login, choose, parse_boolean};
use super::parts::is_one_value;
use super::{HIDDEN, invalid};
use crate::error::{Error, Result};

/// `[jdbc:]scheme://[user[:password]@]host[:port][,host[:port]...][/path][?option=value&...]`, decoded.
///
/// Its reader takes the options that it knows, and then calls [`Url::finish`].
pub struct Url {
    /// In lower case, without `jdbc:`.
    pub scheme: String,
    /// Includes the options `user` and `password`.
    pub login: Login,
    pub hosts: Vec<Host>,
    /// Without its leading slash.
    pub path: String,
    options: Vec<(String, String)>,
    known: Vec<&'static str>,
    /// It may be the tail of a password that holds a `&`.
    option_after_password: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// An IPv6 address has no brackets.
    pub name: String,
    pub port: Option<u16>,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.contains(':') { write!(f, "[{}]", self.name) } else { f.write_str(&self.name) }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl Url {
    pub fn parse(text: &str) -> Result<Url> {
        let is_jdbc = text.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("jdbc:"));
        let (scheme, rest) = text[if is_jdbc { 5 } else { 0 }..].split_once(':').ok_or_else(malformed)?;
        let rest = match rest.strip_prefix("//") {
            Some(rest) => rest.to_owned(),
            None if is_jdbc && scheme == "postgresql" => format!("localhost/{}", rest.trim_start_matches('/')),
            None => return Err(malformed()),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((&rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        if !is_scheme(scheme) || !is_one_value(path) || path.contains('@') {
            return Err(malformed());
        }
        // JDBC drivers read their options as forms are read.
        let query = if is_jdbc { query.replace('+', " ") } else { query.to_owned() };
        let options = query.split('&').filter(|option| !option.is_empty()).map(|option| {
            let (name, value) = option.split_once('=').ok_or_else(malformed)?;
            Ok((decode(name)?, decode(value)?))
        });
        let mut url = Url {
            scheme: scheme.to_ascii_lowercase(),
            login: Login::default(),
            hosts: hosts.split(',').filter(|host| !host.is_empty()).map(Host::parse).collect::<Result<_>>()?,
            path: decode(path)?,
            options: options.collect::<Result<_>>()?,
            known: Vec::new(),
            option_after_password: None,
        };
        let mut from_password = url.options.iter().skip_while(|(key, _)| !key.eq_ignore_ascii_case("password"));
        url.option_after_password = from_password.nth(1).map(|(key, _)| key.clone());
        let given = |text: String| (!text.is_empty()).then_some(text);
        url.login.user = url.take(&["user"]).or(given(decode(user)?));
        url.login.password = url.take(&["password"]).or(given(decode(password)?));
        Ok(url)
    }

    /// Removes the option that goes by any of `names`, in any case.
    pub fn take(&mut self, names: &[&'static str]) -> Option<String> {
        self.known.extend(names.first());
        let is_named = |(key, _): &mut (String, String)| names.iter().any(|name| name.eq_ignore_ascii_case(key));
        self.options.extract_if(.., is_named).last().map(|(_, value)| value)
    }

    pub fn take_choice<T: Copy>(&mut self, names: &[&'static str], choices: &[(&str, T)]) -> Result<Option<T>> {
        let all = choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        self.take_typed(names, &format!("one of {all}"), |text| choose(text, choices))
    }

    pub fn take_boolean(&mut self, names: &[&'static str]) -> Result<Option<bool>> {
        self.take_typed(names, "true or false", parse_boolean)
    }

    pub fn take_number<T: FromStr>(&mut self, names: &[&'static str]) -> Result<Option<T>> {
        self.take_typed(names, "a whole number", |text| text.parse().ok())
    }

    fn take_typed<T>(
        &mut self,
        names: &[&'static str],
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || invalid(format!("the URL's option \"{}\" must be {expected}", names[0]));
        self.take(names).map(|text| parse(&text).ok_or_else(wrong)).transpose()
    }

    /// Refuses the options that are left, but for `ignored`: those that only tune another driver.
    pub fn finish(&self, ignored: &[&str]) -> Result<()> {
        let is_ignored = |key: &str| ignored.iter().any(|name| name.eq_ignore_ascii_case(key));
        let Some((key, value)) = self.options.iter().find(|(key, _)| !is_ignored(key)) else { return Ok(()) };
        let is_plain = key.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c))
            && !value.contains('@')
            && self.option_after_password.as_ref() != Some(key);
        Err(invalid(format!("the URL's option \"{}\" is not supported", if is_plain { key } else { HIDDEN }))
            .with_hint(format!("The supported options are {}.", self.known.join(", "))))
    }

    /// The hosts, or `localhost` if there is none, each with a port.
    pub fn hosts_or_local(&self, port: u16) -> Vec<Host> {
        let local = [Host { name: "localhost".to_owned(), port: None }];
        let hosts = if self.hosts.is_empty() { &local[..] } else { &self.hosts };
        hosts.iter().map(|host| Host { name: host.name.clone(), port: host.port.or(Some(port)) }).collect()
    }
}

impl Host {
    pub fn parse(text: &str) -> Result<Host> {
        let (name, port) = match text.trim().rsplit_once(':') {
            Some((name, port)) if !port.ends_with(']') => (name, Some(port.parse().map_err(|_| malformed())?)),
            _ => (text.trim(), None),
        };
        let address = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
        if name.is_empty() || !is_one_value(name) || address.is_none() && name.contains(':') {
            return Err(malformed());
        }
        Ok(Host { name: decode(address.unwrap_or(name))?, port })
    }
}

fn is_scheme(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "+-".contains(c))
}

fn decode(text: &str) -> Result<String> {
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| malformed())
}

fn malformed() -> Error {
    invalid("the URL is malformed").with_hint(
        "Write scheme://user:password@host:port/name?option=value, and percent-encode any of / ? @ , ; = % or a \
         space within a part.",
    )
}

/// The scheme, user, hosts and path. A web address loses its user and its path too, since tokens are put there.
pub fn redact_url(text: &str) -> String {
    let (address, query) = text.split_once('?').map_or((text, None), |(address, query)| (address, Some(query)));
    // An `@` in the query may end a password that holds a `?`.
    let url = Url::parse(address).ok().filter(|_| !query.is_some_and(|query| query.contains('@')));
    let Some(url) = url else { return HIDDEN.to_owned() };
    let is_web = url.scheme.starts_with("http");
    let login = match (url.login.user.as_deref(), url.login.password) {
        (None, None) => String::new(),
        (Some(user), Some(_)) if !is_web => format!("{user}:{HIDDEN}@"),
        (Some(user), None) if url.scheme.starts_with("postgres") => format!("{user}@"),
        _ => format!("{HIDDEN}@"),
    };
    let path = match url.path.as_str() {
        "" => String::new(),
        path => format!("/{}", if is_web || path.contains('#') { HIDDEN } else { path }),
    };
    let hosts = url.hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(",");
    let jdbc = if text.starts_with("jdbc:") { "jdbc:" } else { "" };
    format!("{jdbc}{}://{login}{hosts}{path}{}", url.scheme, query.map_or(String::new(), |_| format!("?{HIDDEN}")))
}
