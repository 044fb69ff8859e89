//! Connections for axum, bounded in number and in time, and with TLS if the server has it.
//!
//! Each carries one request. axum gets one end of a pipe, and a task moves the bytes between the
//! other end and the socket, so that neither a handshake nor a silent client holds up the next.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use tokio::io::{DuplexStream, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

const MAX_CONNECTIONS: usize = 256;
const LIFETIME: Duration = Duration::from_secs(20);
const PIPE_BYTES: usize = 16 << 10;

pub struct Connections {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    places: Arc<Semaphore>,
}

impl Connections {
    pub fn new(listener: TcpListener, tls: Option<TlsAcceptor>) -> Connections {
        Connections { listener, tls, places: Arc::new(Semaphore::new(MAX_CONNECTIONS)) }
    }
}

impl Listener for Connections {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        let place = self.places.clone().acquire_owned().await;
        let (socket, address) = Listener::accept(&mut self.listener).await;
        let (inner, outer) = tokio::io::duplex(PIPE_BYTES);
        let relayed = tokio::time::timeout(LIFETIME, relay(socket, self.tls.clone(), outer));
        tokio::spawn(async move { drop((relayed.await, place)) });
        (inner, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

async fn relay(mut socket: TcpStream, tls: Option<TlsAcceptor>, mut pipe: DuplexStream) -> io::Result<(u64, u64)> {
    match tls {
        Some(tls) => copy_bidirectional(&mut tls.accept(socket).await?, &mut pipe).await,
        None => copy_bidirectional(&mut socket, &mut pipe).await,
    }
}
