//! Monitoring over HTTP.

use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::cluster::Cluster;

pub async fn serve(
    _listener: TcpListener,
    _cluster: Arc<Cluster>,
    _tls: Option<TlsAcceptor>,
    _stop: CancellationToken,
) {
}
