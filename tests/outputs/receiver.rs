//! A web server that records what a webhook sends it.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

#[derive(Clone)]
pub struct Request {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: String,
    pub events: Vec<Value>,
    pub time: Instant,
    pub was_accepted: bool,
}

pub struct Receiver {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Receiver {
    pub async fn accepting() -> Receiver {
        Receiver::start(|_, _| Some(().into_response())).await
    }

    /// `answer` gets the number of earlier requests and the events. With `None` the request hangs.
    pub async fn start(
        answer: impl Fn(usize, &[Value]) -> Option<Response> + Clone + Send + Sync + 'static,
    ) -> Receiver {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let recorded = requests.clone();
        let handle = async move |uri: Uri, headers: HeaderMap, body: String| {
            let events: Vec<Value> = serde_json::from_str(&body).unwrap();
            let response = answer(recorded.lock().unwrap().len(), &events);
            let was_accepted = response.as_ref().is_some_and(|response| response.status().is_success());
            recorded.lock().unwrap().push(Request { uri, headers, body, events, time: Instant::now(), was_accepted });
            match response {
                Some(response) => response,
                None => std::future::pending().await,
            }
        };
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        tokio::spawn(axum::serve(socket, axum::Router::new().fallback(handle)).into_future());
        Receiver { url, requests }
    }

    /// Also serves it over TLS. Returns that URL and the certificate.
    pub async fn add_tls(&self) -> (String, String) {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(aftercommit::connect::tls::provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![issued.cert.der().clone()], issued.signing_key.into()).unwrap();
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, plain) = (format!("https://{}", socket.local_addr().unwrap()), self.url.replace("http://", ""));
        tokio::spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                let (handshake, plain) = (acceptor.accept(stream), TcpStream::connect(plain.clone()));
                tokio::spawn(async move { copy_bidirectional(&mut handshake.await?, &mut plain.await?).await });
            }
        });
        (url, issued.cert.pem())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn accepted(&self) -> Vec<Value> {
        self.requests().into_iter().filter(|request| request.was_accepted).flat_map(|request| request.events).collect()
    }
}
