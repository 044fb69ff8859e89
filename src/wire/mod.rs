//! The PostgreSQL protocol, version 3.0.
//!
//! The loop is our own. It reads the messages of queries in place, and answers a whole batch of
//! them with one write. pgwire supplies SCRAM and the rarer replies.
//! Left out: binary `COPY`, the function-call message and replication.

mod binary;
mod connection;
mod extended;
mod login;
mod message;
mod reply;
mod socket;
mod tls;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub use tls::Tls;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::connection::Connection;
use self::socket::Socket;
use crate::error::{Code, Error, Result};
use crate::exec::{Canceller, Services, Session};
use crate::sql::Role;

/// Further clients wait in the kernel's backlog.
const MAX_PENDING_LOGINS: usize = 1024;
/// Beyond `--max-connections`, so that an admin can still get in.
const ADMIN_RESERVE: usize = 3;
/// How long a shutdown waits for commits and last replies.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

pub struct Config {
    pub tls: Option<Tls>,
    pub max_connections: usize,
    pub login_timeout: Duration,
}

/// What a client quotes to cancel a statement: a process id and a secret.
type CancelKey = (i32, i32);

struct Gate {
    services: Arc<Services>,
    config: Config,
    sessions: Mutex<HashMap<CancelKey, Canceller>>,
}

/// A session's place among `--max-connections`.
struct Seat<'a> {
    gate: &'a Gate,
    key: CancelKey,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.gate.sessions.lock().remove(&self.key);
    }
}

/// Serves clients until `shutdown`, and then lets commits that are under way finish.
pub async fn serve(listener: TcpListener, services: Arc<Services>, config: Config, shutdown: CancellationToken) {
    let gate = Arc::new(Gate { services, config, sessions: Mutex::default() });
    let (clients, pending_logins) = (TaskTracker::new(), Arc::new(Semaphore::new(MAX_PENDING_LOGINS)));
    let accept = async {
        while let Ok(permit) = pending_logins.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    drop(clients.spawn(gate.clone().attend(stream, peer, permit, shutdown.child_token())))
                }
                Err(cause) => {
                    tracing::warn!("cannot accept a client: {cause}");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
    };
    shutdown.run_until_cancelled(accept).await;
    drop(listener);
    clients.close();
    if tokio::time::timeout(SHUTDOWN_GRACE, clients.wait()).await.is_err() {
        tracing::warn!("{} clients were still waiting for their replies", clients.len());
    }
}

impl Gate {
    async fn attend(
        self: Arc<Gate>,
        stream: TcpStream,
        peer: SocketAddr,
        permit: OwnedSemaphorePermit,
        shutdown: CancellationToken,
    ) {
        let mut socket = Socket::new(stream, shutdown.clone());
        let served = async {
            let login = tokio::time::timeout(self.config.login_timeout, login::log_in(&mut socket, &self)).await;
            drop(permit);
            let late = |_| Error::new(Code::CANCELED, "the login took longer than --login-timeout");
            let Some((login, role)) = login.map_err(late)?? else { return Ok(()) };
            let session = Session::new(&self.services, login, shutdown);
            let seat = self.seat(role, session.canceller())?;
            Connection::new(&mut socket, session).serve(seat.key).await
        };
        if let Err(error) = served.await {
            match error.code {
                Code::CONNECTION_FAILURE | Code::SHUTTING_DOWN => tracing::debug!("client {peer}: {error}"),
                _ => tracing::warn!("client {peer}: {}", error.to_string().replace(char::is_control, " ")),
            }
            socket.replies.error("FATAL", &error);
        }
        socket.close().await;
    }

    fn seat(&self, role: Role, canceller: Canceller) -> Result<Seat<'_>> {
        let mut sessions = self.sessions.lock();
        let limit = self.config.max_connections;
        if sessions.len() >= limit + if role == Role::Admin { ADMIN_RESERVE } else { 0 } {
            return Err(Error::new(Code::TOO_MANY_CONNECTIONS, "sorry, too many clients already")
                .with_hint(format!("--max-connections is {limit}. Close some, or raise it.")));
        }
        let key = (rand::random_range(1..i32::MAX), rand::random());
        sessions.insert(key, canceller);
        Ok(Seat { gate: self, key })
    }

    fn cancel(&self, key: CancelKey) {
        if let Some(canceller) = self.sessions.lock().get(&key) {
            canceller.cancel();
        }
    }
}
