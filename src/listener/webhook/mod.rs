//! `Webhook`: POSTs each batch as a JSON array, one request at a time, so that they stay in order.

mod signature;

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, Proxy, Response, StatusCode, Url};
use signature::Signer;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::http;
use super::{Batch, Event, Failure, Listener, Progress, Resume, Setup, async_trait};
use crate::connect::{CONNECT_TIMEOUT, Keys, Params, causes, invalid};
use crate::error::{Code, Error, Result};
use crate::format::{Format, TextEncoder};

const KEYS: Keys = Keys {
    urls: &["url", "proxy"],
    shown: &["format", "timeout", "schemas", "decimals", "serverName", "sslrootcert", "sslcert", "sslkey"],
    hidden: &["signingSecret"],
    prefixes: &["header."],
    ..Keys::NONE
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// A longer wait is reported as an outage, so that it shows.
const QUIET_WAIT: Duration = Duration::from_secs(5);

/// What `Retry-After` asked, by listener and URL. It has to outlast the run, which an outage ends.
static NOT_BEFORE: Mutex<BTreeMap<(String, Url), Instant>> = Mutex::new(BTreeMap::new());

pub fn create(setup: &Setup) -> Result<Box<dyn Listener>> {
    let params = Params::parse(&setup.init_params, &KEYS, &setup.secret_key)?;
    params.required("url")?;
    let web_address = |key| params.typed(key, "an http:// or https:// URL", http::parse_url);
    let (url, proxy) = (web_address("url")?.expect("it is required"), web_address("proxy")?);
    let Format::Text(encoder) = Format::of(&params)? else {
        return Err(invalid("a webhook cannot take Avro").with_hint("Use format=json or format=debezium."));
    };
    let limit = params.typed("timeout", "a number of seconds, or of milliseconds as in 500ms", parse_timeout)?;
    let builder = http::builder(&params, limit.unwrap_or(DEFAULT_TIMEOUT))?.default_headers(headers(&params)?);
    let client = match &proxy {
        Some(proxy) => Proxy::all(proxy.clone()).and_then(|proxy| builder.proxy(proxy).build()),
        None => builder.build(),
    };
    Ok(Box::new(Webhook {
        client: client.map_err(|cause| invalid(causes(&cause.without_url())))?,
        first_hop: http::address(proxy.as_ref().unwrap_or(&url)),
        url,
        signer: params.typed("signingSecret", "whsec_ followed by base64", Signer::parse)?,
        encoder,
        position_key: setup.position_key.clone(),
        max_events: usize::MAX,
    }))
}

pub fn redact(init_params: &str) -> String {
    KEYS.redact(init_params)
}

fn parse_timeout(text: &str) -> Option<Duration> {
    let limit = match text.strip_suffix("ms") {
        Some(millis) => Duration::from_millis(millis.parse::<u32>().ok()?.into()),
        None => Duration::from_secs(text.strip_suffix('s').unwrap_or(text).parse::<u32>().ok()?.into()),
    };
    (!limit.is_zero()).then_some(limit)
}

fn headers(params: &Params) -> Result<HeaderMap> {
    const OURS: [&str; 5] =
        ["content-length", "transfer-encoding", "webhook-id", "webhook-timestamp", "webhook-signature"];
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    for (name, value) in params.prefixed("header.") {
        let header = HeaderName::try_from(name).ok().filter(|header| !OURS.contains(&header.as_str()));
        let header = header.ok_or_else(|| invalid(format!("the header {name:?} cannot be set")))?;
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| invalid(format!("the header {name:?} holds a control character")))?;
        value.set_sensitive(true);
        headers.insert(header, value);
    }
    Ok(headers)
}

struct Webhook {
    client: Client,
    url: Url,
    /// The host and port of the proxy, or else of the URL.
    first_hop: String,
    signer: Option<Signer>,
    encoder: TextEncoder,
    position_key: String,
    /// For one request. It falls each time that the receiver finds one too large.
    max_events: usize,
}

impl Webhook {
    async fn post(&mut self, events: &[Event]) -> Result<Response, Failure> {
        let mut body = vec![b'['];
        for event in events {
            self.encoder.write_all(event, b',', &mut body).map_err(|error| Failure::rejected(event, error))?;
        }
        body.pop();
        body.push(b']');
        let id = format!("msg_{}_{}_{}", self.position_key, events[0].sequence, events[events.len() - 1].sequence);
        let now = jiff::Timestamp::now().as_second();
        let mut request = self.client.post(self.url.clone()).header("webhook-id", &id).header("webhook-timestamp", now);
        if let Some(signer) = &self.signer {
            request = request.header("webhook-signature", signer.sign(&id, now, &body));
        }
        request.body(body).send().await.map_err(|cause| http::outage(&self.url, cause))
    }

    /// The answer's body is left out, since it may echo the request's secrets.
    fn failure(&self, response: &Response, events: &[Event]) -> Failure {
        let status = response.status();
        let error = |code| Error::new(code, format!("{} answered {status}", http::address(&self.url)));
        match (status.as_u16(), events) {
            (400 | 413 | 422, [event]) => Failure::rejected(event, error(Code::DATA_EXCEPTION)),
            (400 | 413 | 422, _) => Failure::Rejected { sequence: None, error: error(Code::DATA_EXCEPTION) },
            (300..400, _) => Failure::Unavailable(
                error(Code::CONNECTION_FAILURE).with_hint("Redirects are not followed: set url to the final address."),
            ),
            _ => {
                if let Some(wait) = response.headers().get(RETRY_AFTER).and_then(retry_after) {
                    NOT_BEFORE.lock().insert(self.identity(), Instant::now() + wait.min(MAX_RETRY_AFTER));
                }
                Failure::Unavailable(error(Code::CONNECTION_FAILURE))
            }
        }
    }

    fn identity(&self) -> (String, Url) {
        (self.position_key.clone(), self.url.clone())
    }

    fn time_to_wait(&self) -> Duration {
        let (now, mut deadlines) = (Instant::now(), NOT_BEFORE.lock());
        deadlines.retain(|_, deadline| *deadline > now);
        deadlines.get(&self.identity()).map_or(Duration::ZERO, |deadline| *deadline - now)
    }
}

/// Seconds, or an HTTP date.
fn retry_after(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
    date.duration_since(jiff::Timestamp::now()).try_into().ok()
}

#[async_trait]
impl Listener for Webhook {
    /// Only connects: the receiver is sent nothing but events.
    async fn init(&mut self) -> Result<Resume, Failure> {
        let outage =
            |cause: String| Failure::Unavailable(Error::new(Code::CANNOT_CONNECT, cause).context(&self.first_hop));
        match self.time_to_wait() {
            wait if wait > QUIET_WAIT => {
                return Err(outage(format!("Retry-After asks for another {} s", wait.as_secs())));
            }
            wait => sleep(wait).await,
        }
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(&self.first_hop)).await {
            Ok(Ok(_)) => Ok(Resume::Unrecorded),
            Ok(Err(cause)) => Err(outage(cause.to_string())),
            Err(_) => Err(outage("no answer in time".into())),
        }
    }

    async fn process_events(&mut self, batch: Batch) -> Result<Progress, Failure> {
        let mut rest = batch.events.as_slice();
        while !rest.is_empty() {
            let (events, later) = rest.split_at(rest.len().min(self.max_events));
            let response = self.post(events).await?;
            match response.status() {
                status if status.is_success() => rest = later,
                StatusCode::PAYLOAD_TOO_LARGE if events.len() > 1 => self.max_events = events.len() / 2,
                _ => return Err(self.failure(&response, events)),
            }
            // The status has settled the matter, whatever becomes of the body.
            http::body(response).await.ok();
        }
        Ok(Progress::Delivered)
    }

    async fn recover(&mut self) -> Result<Resume, Failure> {
        // One oversized event says nothing of the size of the others.
        self.max_events = usize::MAX;
        Ok(Resume::Unrecorded)
    }
}
