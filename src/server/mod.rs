//! Start-up, wiring and shutdown.
//!
//! A Rust program embeds the server through [`main`], or within its own runtime through [`serve`].

mod cli;
mod config;
mod data_dir;
mod first_start;
mod http;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

pub use cli::main;
pub use config::Config;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::data_dir::DataDir;
use crate::cluster::Cluster;
use crate::error::{Code, Error, Result};
use crate::exec::{Services, hosted};
use crate::listener::Classes;
use crate::state::State;
use crate::{connect, dispatch, source, wire};

/// The user that the first start makes.
const ADMIN: &str = "admin";
/// How long a shutdown waits for clients, sources and listeners. What they leave undone is still queued.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// Runs a server, with the listener classes that `register` adds, until `stop`. It needs a
/// multi-threaded runtime, and logs through `tracing`.
pub async fn serve(
    mut config: Config,
    register: impl FnOnce(&mut Classes),
    stop: impl Future<Output = ()>,
) -> Result<()> {
    // It fails only if the embedding program has chosen a provider, which serves as well.
    connect::tls::provider().install_default().ok();
    let tls_files = config.tls_cert.as_deref().zip(config.tls_key.as_deref());
    let tls = tls_files.map(|(certificate, key)| wire::Tls::load(certificate, key)).transpose()?;
    let data_dir = DataDir::open(&config.data_dir)?;
    let clients = bind(&config, "--listen", &config.listen).await?;
    let address = clients.local_addr()?;
    config.cluster.client_address = address.to_string();
    let monitors = match &config.http {
        Some(address) => Some(bind(&config, "--http", address).await?),
        None => None,
    };
    let mut classes = Classes::new(std::path::absolute(&config.listener_dir)?, data_dir.path.clone());
    register(&mut classes);

    tokio::pin!(stop);
    let state = tokio::task::block_in_place(|| State::open(&data_dir.path))?;
    let cluster = tokio::select! {
        cluster = Cluster::start(config.cluster.clone(), state) => cluster?,
        () = &mut stop => return Ok(()),
    };
    let hosted = hosted::Engine::start(cluster.clone(), classes.clone(), u64::from(config.max_table_memory) << 20);
    let services = Arc::new(Services { cluster: cluster.clone(), classes: classes.clone(), hosted });

    let (tasks, shutdown) = (TaskTracker::new(), CancellationToken::new());
    tasks.spawn(dispatch::run(cluster.clone(), classes.clone(), shutdown.clone()));
    tasks.spawn(source::run(cluster.clone(), classes, shutdown.clone()));
    let run = async {
        if let Some(monitors) = monitors {
            let scheme = if tls.is_some() { "https" } else { "http" };
            tracing::info!("monitoring is at {scheme}://{}/", reachable(monitors.local_addr()?));
            tasks.spawn(http::serve(monitors, cluster.clone(), tls.as_ref().map(wire::Tls::https), shutdown.clone()));
        }
        first_start::complete(&config, &data_dir, &services).await?;
        data_dir.keep_secret_key(&cluster.state().catalog().identity.secret_key)?;
        let login_timeout = Duration::from_secs(config.login_timeout.into());
        let limits = wire::Config { tls, max_connections: config.max_connections as usize, login_timeout };
        tasks.spawn(wire::serve(clients, services.clone(), limits, shutdown.clone()));
        tracing::info!("ready for clients: {}", psql_command(&config, &data_dir, &cluster, address));
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = run => outcome,
        error = cluster.failure() => Err(error),
        () = stop => Ok(()),
    };

    tracing::info!("stopping");
    shutdown.cancel();
    tasks.close();
    if tokio::time::timeout(STOP_TIMEOUT, tasks.wait()).await.is_err() {
        tracing::warn!(
            "a listener or source did not stop in time; it goes on from its last position at the next start"
        );
    }
    cluster.hand_over().await;
    let closed = cluster.shutdown().await;
    outcome.and(closed).inspect(|()| tracing::info!("stopped"))
}

async fn bind(config: &Config, flag: &str, address: &str) -> Result<TcpListener> {
    let failed = |cause| {
        Error::from(cause)
            .context(format_args!("cannot listen on {address}"))
            .with_hint(format!("Give {flag} a free host:port."))
    };
    let candidates: Vec<_> = tokio::net::lookup_host(address).await.map_err(failed)?.collect();
    let is_exposed = candidates.iter().any(|candidate| !candidate.ip().is_loopback());
    if is_exposed && config.tls_cert.is_none() && !config.allow_plaintext {
        return Err(Error::new(
            Code::INVALID_PARAMETER,
            format!("{flag} {address} is open to the network without TLS"),
        )
        .with_hint("Give --tls-cert and --tls-key, or --allow-plaintext if the network can be trusted."));
    }
    TcpListener::bind(&candidates[..]).await.map_err(failed)
}

/// Where this machine's own programs find a listener.
fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

/// Names where the password is only while that is still the password. Otherwise psql asks for it.
fn psql_command(config: &Config, data_dir: &DataDir, cluster: &Cluster, address: SocketAddr) -> String {
    let catalog = cluster.state().catalog();
    let works = |password: &String| catalog.users.get(ADMIN).is_some_and(|admin| admin.verify_password(password));
    let given_works = config.password.as_ref().map(works);
    if given_works == Some(false) {
        tracing::warn!(
            "AFTERCOMMIT_PASSWORD is not the password of {ADMIN}: it counts only on a cluster's first start"
        );
    }
    let credentials = if given_works == Some(true) {
        "PGPASSWORD=\"$AFTERCOMMIT_PASSWORD\" ".into()
    } else if data_dir.made_up_password().as_ref().is_some_and(works) {
        format!("PGPASSFILE='{}' ", data_dir.pgpass().display().to_string().replace('\'', r"'\''"))
    } else {
        String::new()
    };
    let address = reachable(address);
    format!("{credentials}psql -h {} -p {} -U {ADMIN} aftercommit", address.ip(), address.port())
}
