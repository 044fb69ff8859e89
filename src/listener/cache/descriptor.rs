//! Reads the XML descriptor of eXtreme Scale's CDC adapter, as servers and ordinary mappings.
//!
//! Namespaces and the case of names are ignored. What only a Java grid can use gets a notice, and
//! what the adapter does not know is an error.

use std::collections::BTreeSet;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roxmltree::{Document, Node};

use super::server::{PORT, Server};
use super::settings::{NamedMap, WRITE_BEHIND_FORM, WriteBehind};
use crate::catalog::MappingEntry;
use crate::connect::tls::Tls;
use crate::connect::{Host, Keys, Login, Params, choose, expand, invalid, parse_boolean, read_small_file};
use crate::error::{Code, Error, Result};
use crate::listener::Setup;
use crate::sql::{CacheMode, MappingClauses, Pattern};

/// Each element's name, its children, the attributes that are used, and those that only Java can use.
type Form = (&'static str, &'static [&'static str], &'static [&'static str], &'static [&'static str]);

const FORMS: [Form; 10] = [
    ("wxsUserExitConfig", &["domains", "tableMappings"], &[], &[]),
    ("domains", &["domain"], &[], &[]),
    (
        "domain",
        &["clientProperties"],
        &["name", "catalogEndPoints", "securityProps", "writeBehindConfig"],
        &["overrideXML"],
    ),
    ("clientProperties", &["objectGrid"], &[], &[]),
    ("objectGrid", &[], &["name"], &["clientPropertyFile", "clientProps"]),
    ("tableMappings", &["tableMapping"], &[], &[]),
    (
        "tableMapping",
        &["keyMetaData", "valueMetaData"],
        &[
            "mapName",
            "objectGridName",
            "domainRef",
            "mode",
            "convertToUpsert",
            "maxRetryAttempts",
            "transactionTimeout",
        ],
        &["transactionIsolation"],
    ),
    ("keyMetaData", &["column"], &[], &["className", "methodAccess"]),
    ("valueMetaData", &["column"], &[], &["className", "methodAccess"]),
    ("column", &[], &["name", "propertyName"], &[]),
];

/// Of a `securityProps` file: eXtreme Scale's keys that have a meaning here, and ours.
const SECURITY_KEYS: Keys = Keys {
    shown: &["securityEnabled", "transportType", "user", "sslrootcert", "sslcert", "sslkey"],
    hidden: &["credentialGeneratorProps", "password", "secret"],
    ..Keys::NONE
};

/// A listener has one of each setting, so of several the shortest wait and the most retries count.
#[derive(Default)]
pub struct Descriptor {
    pub servers: Vec<Server>,
    pub maps: Vec<NamedMap>,
    pub mappings: Vec<MappingEntry>,
    pub write_behind: WriteBehind,
    pub timeout_seconds: Option<u32>,
    pub max_retry_attempts: Option<u32>,
    pub notices: Vec<Error>,
}

/// `params` gives the login of the domains whose `securityProps` give none.
pub fn read(path: &str, params: &Params, setup: &Setup) -> Result<Descriptor> {
    let path = locate(path, setup);
    let read = || {
        let text = String::from_utf8(read_small_file(&path)?)
            .map_err(|_| invalid("the file is not in UTF-8").with_hint("Save it as UTF-8."))?;
        // An XML declaration must come first, which a pasted file easily spoils.
        let document = Document::parse(text.trim_start_matches('\u{feff}').trim_start())
            .map_err(|cause| invalid(format!("malformed XML: {cause}")))?;
        let mut reader = Reader { params, setup, ignored: BTreeSet::new(), descriptor: Descriptor::default() };
        reader.read(document.root_element())?;
        Ok(reader.descriptor)
    };
    read().map_err(|error: Error| error.context(format!("descriptor {}", path.display())))
}

/// In the listener directory, which is our class path, or else as given. Windows paths double their backslashes.
fn locate(path: &str, setup: &Setup) -> PathBuf {
    let path = path.replace("\\\\", "/").replace('\\', "/");
    let on_class_path = setup.listener_dir.join(path.trim_start_matches('/'));
    if on_class_path.exists() { on_class_path } else { path.into() }
}

struct Reader<'a> {
    params: &'a Params,
    setup: &'a Setup,
    ignored: BTreeSet<&'static str>,
    descriptor: Descriptor,
}

impl Reader<'_> {
    fn read(&mut self, root: Node) -> Result<()> {
        self.check(root, &["wxsUserExitConfig"])?;
        let mut domains: Vec<(String, Node)> = Vec::new();
        for domain in all(root, "domain") {
            let name = required(domain, "name")?;
            if domains.iter().any(|(earlier, _)| *earlier == name) {
                return Err(wrong(domain, format!("there are two domains named \"{name}\"")));
            }
            domains.push((name, domain));
        }
        // A domain that no mapping uses is never connected to.
        let mut used: Vec<Node> = Vec::new();
        for mapping in all(root, "tableMapping") {
            let name = required(mapping, "domainRef")?;
            let Some(&(_, domain)) = domains.iter().find(|(known, _)| *known == name) else {
                let names: Vec<&str> = domains.iter().map(|(name, _)| name.as_str()).collect();
                return Err(wrong(mapping, format!("domainRef \"{name}\" names no domain"))
                    .with_hint(format!("The domains are: {}.", names.join(", "))));
            };
            if !used.contains(&domain) {
                used.push(domain);
                self.domain(domain)?;
            }
            self.table_mapping(mapping, used.iter().take_while(|earlier| **earlier != domain).count())?;
        }
        if used.is_empty() {
            return Err(wrong(root, "there is no tableMapping"));
        }
        if !self.ignored.is_empty() {
            let names = self.ignored.iter().copied().collect::<Vec<_>>().join(", ");
            self.notice(format!("the descriptor's Java-only attributes are ignored: {names}"));
        }
        Ok(())
    }

    /// Checks the names of an element, of its attributes and of all within it.
    fn check(&mut self, element: Node, allowed: &[&str]) -> Result<()> {
        let form = FORMS.iter().find(|(name, ..)| is(element, name) && allowed.contains(name));
        let Some((name, children, used, java_only)) = form else {
            let expected = if allowed.is_empty() { "none".to_owned() } else { allowed.join(", ") };
            return Err(wrong(element, format!("unexpected element <{}>", element.tag_name().name()))
                .with_hint(format!("The elements allowed here are: {expected}.")));
        };
        for attribute in element.attributes().filter(|it| it.namespace().is_none()).map(|it| it.name()) {
            let among = |names: &'static [&str]| names.iter().copied().find(|it| it.eq_ignore_ascii_case(attribute));
            self.ignored.extend(among(java_only));
            if among(used).or(among(java_only)).is_none() {
                return Err(wrong(element, format!("<{name}> has no attribute \"{attribute}\""))
                    .with_hint(format!("Its attributes are: {}.", [*used, java_only].concat().join(", "))));
            }
        }
        element.children().filter(Node::is_element).try_for_each(|child| self.check(child, children))
    }

    fn domain(&mut self, domain: Node) -> Result<()> {
        let hosts = |list: &str| list.split(',').map(Host::parse).collect::<Result<Vec<_>>>().ok();
        required(domain, "catalogEndPoints")?;
        let mut hosts = typed(domain, "catalogEndPoints", "host:port[,host:port]...", hosts)?.unwrap_or_default();
        hosts.iter_mut().for_each(|host| host.port = host.port.or(Some(PORT)));
        let (login, tls) = match optional(domain, "securityProps")? {
            Some(path) => self.security(&path).map_err(|error| error.context(format!("securityProps {path}")))?,
            None => (login_of(self.params)?, None),
        };
        self.descriptor.servers.push(Server { hosts, database: 0, login, tls });
        let given = typed(domain, "writeBehindConfig", WRITE_BEHIND_FORM, WriteBehind::parse)?.unwrap_or_default();
        let all = &mut self.descriptor.write_behind;
        *all = WriteBehind {
            interval_ms: least(all.interval_ms, given.interval_ms),
            count: least(all.count, given.count),
        };
        Ok(())
    }

    fn security(&mut self, path: &str) -> Result<(Login, Option<Tls>)> {
        let (file, others) =
            Params::from_shared_file(&locate(path, self.setup), &SECURITY_KEYS, &self.setup.secret_key)?;
        if !others.is_empty() {
            self.notice(format!(
                "securityProps {path}: {} settings that only a Java client uses are ignored",
                others.len()
            ));
        }
        let login = match file.get("credentialGeneratorProps") {
            _ if file.boolean("securityEnabled")? == Some(false) => Login::default(),
            Some(credentials) => generated_login(credentials)?,
            None if ["user", "password", "secret"].iter().any(|key| file.get(key).is_some()) => login_of(&file)?,
            None => login_of(self.params)?,
        };
        let transports = [("TCP/IP", Some(false)), ("SSL-Supported", None), ("SSL-Required", Some(true))];
        let path_of = |key| file.get(key).map(|path| locate(path, self.setup));
        let (roots, certificate, key) = (path_of("sslrootcert"), path_of("sslcert"), path_of("sslkey"));
        let transport = file.choice("transportType", &transports)?;
        let is_secure = transport.flatten().unwrap_or(roots.is_some() || certificate.is_some());
        if transport == Some(None) && !is_secure {
            self.notice(format!("securityProps {path}: Redis cannot negotiate TLS, so only SSL-Required turns it on"));
        }
        Ok((login, is_secure.then(|| Tls { only_roots: roots.is_some(), roots, certificate, key, ..Tls::default() })))
    }

    fn table_mapping(&mut self, mapping: Node, server: usize) -> Result<()> {
        let name = required(mapping, "mapName")?;
        let prefix = format!("{}:{name}", required(mapping, "objectGridName")?);
        if self.descriptor.maps.iter().any(|earlier| earlier.name.eq_ignore_ascii_case(&name)) {
            return Err(wrong(mapping, format!("there are two mappings for the map \"{name}\""))
                .with_hint("A listener sends a table to one map. Give the other mapping a listener of its own."));
        }
        let (key, value) = (columns(mapping, "keyMetaData")?, columns(mapping, "valueMetaData")?);
        let is_value = |column: &str| value.iter().any(|(name, _)| name.eq_ignore_ascii_case(column));
        let sent = key.iter().filter(|(name, _)| !is_value(name)).chain(&value).cloned().collect();
        let clauses = MappingClauses {
            map: Some(prefix.clone()),
            mode: typed(mapping, "mode", "PUSH, INVALIDATE or REFRESH", |text| choose(text, &CacheMode::NAMES))?,
            convert_to_upsert: typed(mapping, "convertToUpsert", "true or false", parse_boolean)?,
            key: (!key.is_empty()).then(|| key.iter().map(|(name, _)| name.clone()).collect()),
            columns: (!value.is_empty()).then_some(sent),
            ..MappingClauses::default()
        };
        let number = |attribute| typed(mapping, attribute, "a whole number", |text| text.parse::<u32>().ok());
        let all = &mut self.descriptor;
        all.max_retry_attempts = all.max_retry_attempts.max(number("maxRetryAttempts")?);
        all.timeout_seconds = least(all.timeout_seconds, number("transactionTimeout")?.filter(|seconds| *seconds > 0));
        all.mappings.push(MappingEntry { source: Pattern::new(&name), clauses });
        all.maps.push(NamedMap { name, prefix, server });
        Ok(())
    }

    fn notice(&mut self, message: String) {
        self.descriptor.notices.push(Error::new(Code::NOTICE, message));
    }
}

fn login_of(params: &Params) -> Result<Login> {
    let user = params.get("user");
    Ok(Login { user: user.map(str::to_owned), password: params.password(user.unwrap_or(""))? })
}

/// `user password`, perhaps disguised by WebSphere's `{xor}`: base64 of each byte XOR `_`.
fn generated_login(credentials: &str) -> Result<Login> {
    let unmask = |masked: &str| {
        String::from_utf8(BASE64_STANDARD.decode(masked).ok()?.iter().map(|byte| byte ^ b'_').collect()).ok()
    };
    let plain = credentials.strip_prefix("{xor}").map_or(Some(credentials.to_owned()), unmask).unwrap_or_default();
    let (user, password) = plain
        .split_once(char::is_whitespace)
        .ok_or_else(|| invalid("credentialGeneratorProps must be a user, a space and a password"))?;
    Ok(Login { user: Some(user.to_owned()), password: Some(password.trim().to_owned()) })
}

/// Each column, and the property that it fills. Either name stands in for the other.
fn columns(mapping: Node, part: &'static str) -> Result<Vec<(String, String)>> {
    let pairs = all(mapping, part).flat_map(|part| all(part, "column")).map(|column| {
        let property = optional(column, "propertyName")?;
        let name = optional(column, "name")?.or(property.clone()).map_or_else(|| required(column, "name"), Ok)?;
        Ok((name.clone(), property.unwrap_or(name)))
    });
    pairs.collect()
}

fn least(first: Option<u32>, second: Option<u32>) -> Option<u32> {
    first.into_iter().chain(second).min()
}

fn is(node: Node, name: &str) -> bool {
    node.tag_name().name().eq_ignore_ascii_case(name)
}

fn all<'a, 'input>(within: Node<'a, 'input>, name: &'static str) -> impl Iterator<Item = Node<'a, 'input>> {
    within.descendants().filter(move |node| is(*node, name))
}

fn optional(element: Node, attribute: &str) -> Result<Option<String>> {
    let value = element.attributes().find(|it| it.name().eq_ignore_ascii_case(attribute)).map(|it| it.value().trim());
    value.filter(|value| !value.is_empty()).map(expand).transpose().map_err(|error| error.context(line(element)))
}

fn required(element: Node, attribute: &str) -> Result<String> {
    let missing = || wrong(element, format!("<{}> needs the attribute \"{attribute}\"", element.tag_name().name()));
    optional(element, attribute)?.ok_or_else(missing)
}

fn typed<T>(element: Node, attribute: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let unfit = || wrong(element, format!("attribute \"{attribute}\" must be {expected}"));
    optional(element, attribute)?.map(|text| parse(&text).ok_or_else(unfit)).transpose()
}

fn wrong(element: Node, message: impl Into<String>) -> Error {
    invalid(message).context(line(element))
}

fn line(element: Node) -> String {
    format!("line {}", element.document().text_pos_at(element.range().start).row)
}
