//! A web server that records what a webhook sends it.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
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
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        tokio::spawn(axum::serve(socket, axum::Router::new().fallback(handle)).into_future());
        Receiver { url, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn accepted(&self) -> Vec<Value> {
        self.requests().into_iter().filter(|request| request.was_accepted).flat_map(|request| request.events).collect()
    }
}
