//! HTTP for webhooks and the schema registry. A URL may hold a token, so errors name only its host.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Response, Url, redirect};

use crate::connect::tls::Tls;
use crate::connect::{CONNECT_TIMEOUT, Params, causes};
use crate::error::{Code, Error, Result};
use crate::listener::Failure;

const MAX_ANSWER_BYTES: usize = 1 << 20;

pub fn parse_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Reads `sslrootcert`, `sslcert` and `sslkey`. It follows no redirect, which would take the
/// request's headers elsewhere.
pub fn builder(params: &Params, timeout: Duration) -> Result<ClientBuilder> {
    let [roots, certificate, key] = ["sslrootcert", "sslcert", "sslkey"].map(|key| params.get(key).map(PathBuf::from));
    let tls = Tls { roots, certificate, key, ..Tls::default() }.client_config()?;
    let builder = Client::builder().tls_backend_preconfigured(tls).redirect(redirect::Policy::none()).no_proxy();
    let agent = concat!("aftercommit/", env!("CARGO_PKG_VERSION"));
    Ok(builder.user_agent(agent).connect_timeout(CONNECT_TIMEOUT).timeout(timeout))
}

pub fn address(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

pub fn outage(url: &Url, cause: reqwest::Error) -> Failure {
    let cause = if cause.is_timeout() { "no answer in time".to_owned() } else { causes(&cause.without_url()) };
    Failure::Unavailable(Error::new(Code::CONNECTION_FAILURE, cause).context(address(url)))
}

/// The body, or as much of it as is reasonable. Reading it frees the connection for the next request.
pub async fn body(mut response: Response) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
