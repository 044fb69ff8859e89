//! Reaches a Redis, and sorts its failures.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo, RedisError};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use crate::connect::tls::{Tls, Verify};
use crate::connect::{CONNECT_TIMEOUT, Host, Login, Params, Stream, Url, causes, invalid, timed_out};
use crate::error::{Code, Error, Result};
use crate::listener::Failure;

pub const PORT: u16 = 6379;

/// One data set: a primary, and perhaps the replicas that may take its place.
pub struct Server {
    pub hosts: Vec<Host>,
    pub database: u16,
    pub login: Login,
    pub tls: Option<Tls>,
}

/// Dropping it closes the socket.
pub struct Connection {
    pub commands: MultiplexedConnection,
    _driver: AbortOnDropHandle<()>,
}

impl Server {
    /// From `url`, `user` and `password` or `secret`.
    pub fn new(params: &Params) -> Result<Server> {
        let mut url = Url::parse(params.required("url")?)?;
        let tls = match url.scheme.as_str() {
            "redis" | "valkey" => None,
            "rediss" | "valkeys" => Some(Tls::from_url(&mut url, Verify::Full)?),
            _ => return Err(invalid("the URL must begin with redis:// or rediss://")),
        };
        url.finish(&[])?;
        let database = if url.path.is_empty() { Ok(0) } else { url.path.parse() };
        let database = database.map_err(|_| invalid("the URL's path must be the number of a Redis database"))?;
        let mut login = params.login(&url)?;
        // redis-cli reads `redis://word@host` as a password.
        if login.password.is_none() && params.get("user").is_none() {
            login.password = login.user.take();
        }
        Ok(Server { hosts: url.hosts_or_local(PORT), database, login, tls })
    }

    /// A reply that takes longer than `patience` is a failure.
    pub async fn connect(&self, host: &Host, patience: Duration) -> Result<Connection, Failure> {
        let mut info = RedisConnectionInfo::default().set_db(self.database.into()).set_skip_set_lib_name();
        if let Some(user) = &self.login.user {
            info = info.set_username(user);
        }
        if let Some(password) = &self.login.password {
            info = info.set_password(password);
        }
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(patience));
        let connect = async {
            let stream = self.open(host).await.map_err(Failure::Unavailable)?;
            MultiplexedConnection::new_with_config(&info, stream, config).await.map_err(sort)
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
        let (commands, driver) = connected.map_err(|_| Failure::Unavailable(timed_out(CONNECT_TIMEOUT)))??;
        Ok(Connection { commands, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    async fn open(&self, host: &Host) -> Result<Box<dyn Stream>> {
        let refused = |cause: std::io::Error| Error::new(Code::CANNOT_CONNECT, cause.to_string());
        let socket = TcpStream::connect((host.name.as_str(), host.port.unwrap_or(PORT))).await.map_err(refused)?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(host.name.clone()).map_err(|cause| invalid(cause.to_string()))?;
        Ok(Box::new(TlsConnector::from(Arc::new(tls.client_config()?)).connect(name, socket).await.map_err(refused)?))
    }
}

/// Redis takes any key and value, so no failure is an event's.
pub fn sort(cause: RedisError) -> Failure {
    let text = causes(&cause);
    let blocked = |code, hint| Failure::Blocked(Error::new(code, &text).with_hint(hint));
    let is_refused_login = cause.kind() == redis::ErrorKind::AuthenticationFailed;
    match cause.code() {
        _ if is_refused_login => blocked(Code::INVALID_PASSWORD, "Check the user and the password."),
        Some("NOAUTH" | "WRONGPASS") => blocked(Code::INVALID_PASSWORD, "Check the user and the password."),
        Some("OOM") => blocked(Code::OUT_OF_MEMORY, "Raise maxmemory, or give Redis a maxmemory-policy that evicts."),
        Some("MOVED" | "ASK" | "CROSSSLOT" | "CLUSTERDOWN") => {
            blocked(Code::NOT_SUPPORTED, "Redis Cluster is not supported. Use a single primary.")
        }
        Some("ERR" | "NOPERM" | "WRONGTYPE") => blocked(
            Code::INSUFFICIENT_PRIVILEGE,
            "The user must be allowed EVAL, SCAN, and reads and writes of the maps' keys and of aftercommit:*.",
        ),
        Some("FENCED") => Failure::Unavailable(Error::new(
            Code::SERIALIZATION_FAILURE,
            "the listener's position was changed: the cache was emptied, or another member has taken over",
        )),
        _ => Failure::Unavailable(Error::new(Code::CONNECTION_FAILURE, &text)),
    }
}
