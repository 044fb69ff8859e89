//! Connections to MySQL and MariaDB.
//!
//! Every session speaks utf8mb4 in UTC, in strict mode, and counts the rows that an `UPDATE` found.

mod values;

use std::fmt;
use std::time::Duration;

use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};

pub use self::values::{Kind, TableColumn, describe};
use super::tls::{self, Tls, Verify};
use super::{CONNECT_TIMEOUT, Host, KEEPALIVE, Login, Params, Url, all_failed, causes, invalid, timed_out};
use crate::error::{Code, Error, Result};

const PORT: u16 = 3306;

/// The whole `sql_mode` is set, since some of its flags change how text and zeroes are read.
const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, wait_timeout = 2147483, \
    sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ERROR_FOR_DIVISION_BY_ZERO'";

/// Options that tune a JDBC driver, or set what we pin.
const IGNORED_OPTIONS: [&str; 16] = [
    "allowPublicKeyRetrieval",
    "autoReconnect",
    "cachePrepStmts",
    "characterEncoding",
    "charset",
    "connectionTimeZone",
    "prepStmtCacheSize",
    "prepStmtCacheSqlLimit",
    "rewriteBatchedStatements",
    "serverTimezone",
    "socketTimeout",
    "tcpKeepAlive",
    "useLegacyDatetimeCode",
    "useServerPrepStmts",
    "useUnicode",
    "zeroDateTimeBehavior",
];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Disabled,
    Preferred,
    Required(Verify),
}

/// MySQL's names, then MariaDB's and PostgreSQL's.
const SSL_MODES: [(&str, Mode); 11] = [
    ("DISABLED", Mode::Disabled),
    ("PREFERRED", Mode::Preferred),
    ("REQUIRED", Mode::Required(Verify::Nothing)),
    ("VERIFY_CA", Mode::Required(Verify::Authority)),
    ("VERIFY_IDENTITY", Mode::Required(Verify::Full)),
    ("disable", Mode::Disabled),
    ("prefer", Mode::Preferred),
    ("trust", Mode::Required(Verify::Nothing)),
    ("require", Mode::Required(Verify::Nothing)),
    ("verify-ca", Mode::Required(Verify::Authority)),
    ("verify-full", Mode::Required(Verify::Full)),
];

/// A database and the way to log in to it. It displays as `host:port/database`.
#[derive(Clone)]
pub struct Endpoint {
    hosts: Vec<Host>,
    database: String,
    login: Login,
    mode: Mode,
    tls: Tls,
    timeout: Duration,
}

impl Endpoint {
    pub fn accepts(url: &Url) -> bool {
        matches!(url.scheme.as_str(), "mysql" | "mariadb")
    }

    /// From `url`, `user` and `password` or `secret`. It touches neither the network nor files.
    pub fn new(params: &Params) -> Result<Endpoint> {
        let mut url = Url::parse(params.required("url")?)?;
        if !Endpoint::accepts(&url) {
            return Err(invalid("the URL must begin with mysql://, mariadb://, jdbc:mysql:// or jdbc:mariadb://"));
        }
        let login = params.login(&url)?;
        if login.user.is_none() {
            params.required("user")?;
        }
        let older = older_mode(&mut url)?;
        let mode = url.take_choice(&["sslMode", "ssl-mode", "ssl_mode"], &SSL_MODES)?.or(older);
        let tls =
            Tls::from_url(&mut url, if let Some(Mode::Required(verify)) = mode { verify } else { Verify::Nothing })?;
        let mode =
            mode.unwrap_or(if tls.verify == Verify::Nothing { Mode::Preferred } else { Mode::Required(tls.verify) });
        let millis = url.take_number(&["connectTimeout"])?;
        let timeout = millis.filter(|millis| *millis > 0).map_or(CONNECT_TIMEOUT, Duration::from_millis);
        url.finish(&IGNORED_OPTIONS)?;
        Ok(Endpoint { hosts: url.hosts_or_local(PORT), database: url.path, login, mode, tls, timeout })
    }

    /// The database that the URL names.
    pub fn database(&self) -> Option<&str> {
        Some(self.database.as_str()).filter(|name| !name.is_empty())
    }

    /// A session on the first host that will have us.
    pub async fn connect(&self) -> Result<Conn> {
        let ssl = if self.mode == Mode::Disabled { None } else { Some(self.ssl_options()?) };
        let mut failures = Vec::new();
        for host in &self.hosts {
            let error = match tokio::time::timeout(self.timeout, self.log_in(host, ssl.clone())).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(cause)) => Error::from(cause),
                Err(_) => timed_out(self.timeout),
            };
            failures.push(error.context(format!("cannot connect to MySQL at {host}")));
        }
        Err(all_failed(failures))
    }

    async fn log_in(&self, host: &Host, ssl: Option<SslOpts>) -> mysql_async::Result<Conn> {
        let options = OptsBuilder::default()
            .ip_or_hostname(&host.name)
            .tcp_port(host.port.unwrap_or(PORT))
            .user(self.login.user.as_ref())
            .pass(self.login.password.as_ref())
            .db_name(self.database())
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE))
            .client_found_rows(true)
            .stmt_cache_size(256)
            .init(vec![SETTINGS]);
        match Conn::new(options.clone().ssl_opts(ssl)).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) if self.mode == Mode::Preferred => {
                Conn::new(options).await
            }
            outcome => outcome,
        }
    }

    fn ssl_options(&self) -> Result<SslOpts> {
        let mut options = SslOpts::default();
        if let Some((certificate, key)) = self.tls.identity() {
            let identity = ClientIdentity::new(tls::read(certificate)?.into(), tls::read(key)?.into());
            options = options.with_client_identity(Some(identity));
        }
        if self.tls.verify == Verify::Nothing {
            return Ok(options.with_danger_accept_invalid_certs(true));
        }
        if self.tls.verify == Verify::Authority {
            // The driver forgives a wrong name only if the error's text holds this word. Today's text
            // does not, but it quotes the name that was asked for.
            options = options.with_danger_skip_domain_validation(true);
            options = options.with_danger_tls_hostname_override(Some("NotValidForName"));
        }
        let roots = self.tls.authorities()?.into_iter().map(|root| root.to_vec().into());
        Ok(options.with_disable_built_in_roots(true).with_root_certs(roots.collect()))
    }
}

/// What the JDBC options from before `sslMode` ask for. TLS that is asked for is never optional.
fn older_mode(url: &mut Url) -> Result<Option<Mode>> {
    let wanted = url.take_boolean(&["useSSL", "ssl"])?;
    let required = url.take_boolean(&["requireSSL", "require_ssl"])?;
    let trusts = url.take_boolean(&["trustServerCertificate"])?;
    let verifies = url.take_boolean(&["verifyServerCertificate"])?.or(trusts.map(|trusts| !trusts));
    // MariaDB's driver verifies unless told not to, and MySQL's only when told to.
    let verify = if verifies.unwrap_or(url.scheme == "mariadb") { Verify::Full } else { Verify::Nothing };
    Ok(match wanted {
        Some(false) => Some(Mode::Disabled),
        _ => [wanted, required, verifies].contains(&Some(true)).then_some(Mode::Required(verify)),
    })
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(","), self.database)
    }
}

/// A server's error keeps its SQLSTATE, and its message ends with the error's number.
impl From<mysql_async::Error> for Error {
    fn from(cause: mysql_async::Error) -> Error {
        match cause {
            mysql_async::Error::Server(reported) => {
                Error::new(Code::from_text(&reported.state), format!("{} (error {})", reported.message, reported.code))
            }
            mysql_async::Error::Io(mysql_async::IoError::Io(cause)) => {
                Error::new(Code::CONNECTION_FAILURE, causes(&cause))
            }
            other => Error::new(Code::CONNECTION_FAILURE, causes(&other)),
        }
    }
}

pub fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Backslashes are doubled: sessions do not have `NO_BACKSLASH_ESCAPES`.
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\0"))
}
