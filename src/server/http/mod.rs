//! Monitoring over HTTP: `/healthz`, `/readyz`, `/metrics` and the status page.
//!
//! Everything answers from this member's own state. The page shows errors, which may quote keys,
//! so it asks for the password of any user. The rest holds only names and numbers, and is open.

mod connections;
mod history;
mod html;
mod metrics;
mod page;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONNECTION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::connections::Connections;
use self::history::History;
use crate::cluster::Cluster;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
                      frame-ancestors 'none'";

struct Monitor {
    cluster: Arc<Cluster>,
    history: History,
    /// One password is hashed at a time, so that guessing takes at most one core from delivery.
    hashing: Arc<Semaphore>,
}

type Shared = State<Arc<Monitor>>;

pub async fn serve(listener: TcpListener, cluster: Arc<Cluster>, tls: Option<TlsAcceptor>, stop: CancellationToken) {
    let monitor = Arc::new(Monitor { cluster, history: History::default(), hashing: Arc::new(Semaphore::new(1)) });
    let routes = Router::new()
        .route("/", get(status_page))
        .route("/status.css", get(([(CONTENT_TYPE, "text/css")], include_str!("status.css"))))
        .route("/status.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("status.js"))))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .fallback((StatusCode::NOT_FOUND, "Try /, /metrics, /healthz or /readyz.\n"))
        .layer(axum::middleware::map_response(with_common_headers))
        .with_state(monitor.clone());
    tokio::select! {
        () = stop.cancelled() => {}
        () = monitor.history.record(&monitor.cluster) => {}
        _ = axum::serve(Connections::new(listener, tls), routes).into_future() => {}
    }
}

async fn with_common_headers(response: Response) -> impl IntoResponse {
    let headers = [
        (CONNECTION, "close"),
        (CACHE_CONTROL, "no-store"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, response)
}

async fn readiness(State(monitor): Shared) -> (StatusCode, &'static str) {
    if !monitor.cluster.is_ready() {
        (StatusCode::SERVICE_UNAVAILABLE, "this member has no quorum, or is still catching up\n")
    } else if !monitor.cluster.state().catalog().identity.initialized {
        (StatusCode::SERVICE_UNAVAILABLE, "the first start is not complete\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

async fn metrics(State(monitor): Shared) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics::render(&monitor.cluster))
}

async fn status_page(State(monitor): Shared, headers: HeaderMap) -> Response {
    if logs_in(&monitor, &headers).await == Some(true) {
        return Html(page::render(&monitor.cluster, &monitor.history)).into_response();
    }
    let challenge = [(WWW_AUTHENTICATE, "Basic realm=\"aftercommit\", charset=\"UTF-8\"")];
    (StatusCode::UNAUTHORIZED, challenge, "Log in as any user of this server.\n").into_response()
}

async fn logs_in(monitor: &Monitor, headers: &HeaderMap) -> Option<bool> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("Basic"))?;
    let (name, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
    // An unknown name costs a hash too, so that the time of the answer does not tell who exists.
    let users = &monitor.cluster.state().catalog().users;
    let (user, password) = (users.get(name).or(users.values().next())?.clone(), password.to_owned());
    let turn = monitor.hashing.clone().acquire_owned().await.ok()?;
    let verified = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        user.verify_password(&password)
    });
    let accepted = verified.await.ok()? && users.contains_key(name);
    if !accepted {
        tracing::warn!("a login to the status page failed");
    }
    Some(accepted)
}
