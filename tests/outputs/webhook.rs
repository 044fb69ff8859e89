use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Map, Value};

use super::receiver::Receiver;
use super::{flush, ids, insert, reader, serve, trouble};
use crate::support::{Server, free_port};

const SECRET: &str = "whsec_c2lnbmluZy1zZWNyZXQtZm9yLXRlc3Rz";

#[tokio::test]
#[ignore = "needs the Python readers"]
async fn batches_arrive_in_order_with_signatures_that_the_reference_library_accepts() {
    let receiver = Receiver::accepting().await;
    let params = format!("url={}/hook?a=b,signingSecret=whsec_b2xk {SECRET},header.X-Team=blue", receiver.url);
    let (_server, client) = serve(Server::stopped(), "Webhook", &params, "BATCHSIZE 7").await;
    insert(&client, 1..=50).await;
    flush(&client, "l").await;

    assert_eq!(ids(&receiver.accepted()), Vec::from_iter(1..=50));
    let request = &receiver.requests()[0];
    assert_eq!((request.uri.to_string().as_str(), request.events.len()), ("/hook?a=b", 7));
    assert_eq!([&request.headers["x-team"], &request.headers["content-type"]], ["blue", "application/json"]);
    let headers = request.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
    let headers = Value::from(headers.collect::<Map<_, _>>()).to_string();
    assert_eq!(reader("verify", &[SECRET, &headers], &request.body).await, [Value::from(request.events.clone())]);
}

#[tokio::test]
async fn a_hang_and_an_error_are_retried_under_the_same_id_and_retry_after_is_obeyed() {
    let receiver = Receiver::start(|earlier, _| match earlier {
        0 => None,
        1 => Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]).into_response()),
        _ => Some(().into_response()),
    });
    let receiver = receiver.await;
    let params = format!("url={},timeout=1500ms", receiver.url);
    let (_server, client) = serve(Server::stopped(), "Webhook", &params, "MAXRETRYATTEMPTS 1").await;
    insert(&client, [1]).await;
    flush(&client, "l").await;

    let requests = receiver.requests();
    assert!(requests[2].time - requests[1].time >= Duration::from_secs(2));
    assert_eq!(requests[0].headers["webhook-id"], requests[2].headers["webhook-id"]);
    assert_eq!([0, 2].map(|request| requests[request].events[0]["possible_duplicate"].clone()), [false, true]);
    assert_eq!(client.value("SELECT parked FROM sys.queues").await, "0");
}

#[tokio::test]
async fn a_refused_event_is_parked_and_a_batch_that_is_too_large_is_split() {
    let receiver = Receiver::start(|_, events| {
        Some(match ids(events) {
            ids if ids.len() > 5 => StatusCode::PAYLOAD_TOO_LARGE.into_response(),
            ids if ids.contains(&3) => StatusCode::UNPROCESSABLE_ENTITY.into_response(),
            _ => ().into_response(),
        })
    });
    let receiver = receiver.await;
    let (_server, client) = serve(Server::stopped(), "Webhook", &format!("url={}", receiver.url), "").await;
    insert(&client, 1..=20).await;
    let error = trouble(&client, "blocked", "422").await;
    assert!(error.contains("public.t (id)=(3)"), "{error}");
    client.run("CALL SYS.SKIP_EVENT('l')").await;
    insert(&client, 21..=40).await;
    flush(&client, "l").await;
    assert_eq!(ids(&receiver.accepted()), Vec::from_iter((1..=40).filter(|&id| id != 3)));
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_no_secret_shows() {
    let elsewhere = Receiver::accepting().await;
    let location = elsewhere.url.clone();
    let redirect = move || (StatusCode::TEMPORARY_REDIRECT, [("location", location.clone())], "hush").into_response();
    let receiver = Receiver::start(move |_, _| Some(redirect())).await;
    let url = receiver.url.replace("//", "//user:hush@") + "/hush?token=hush";
    let (server, client) = serve(Server::stopped(), "Webhook", &format!("url={url},header.X-Key=hush"), "").await;
    insert(&client, [1]).await;

    let error = trouble(&client, "retrying", "Redirects are not followed").await;
    let shown = [error, server.log(), client.value("SELECT * FROM sys.asynceventlisteners").await].concat();
    assert!(!shown.contains("hush"), "{shown}");
    assert!(elsewhere.requests().is_empty());
    assert_eq!(receiver.requests()[0].headers["authorization"], "Basic dXNlcjpodXNo");
}

#[tokio::test]
async fn https_sends_nothing_until_the_certificate_is_trusted() {
    let receiver = Receiver::accepting().await;
    let (url, certificate) = receiver.add_tls().await;
    let (server, client) = serve(Server::stopped(), "Webhook", &format!("url={url}"), "").await;
    insert(&client, [1]).await;
    trouble(&client, "retrying", "certificate").await;
    assert!(receiver.requests().is_empty());
    server.write("root.crt", certificate);
    client.run(&format!("ALTER ASYNCEVENTLISTENER l (INITPARAMS 'url={url},sslrootcert=root.crt')")).await;
    flush(&client, "l").await;
    assert_eq!(ids(&receiver.accepted()), [1]);
}

#[tokio::test]
async fn requests_go_through_the_proxy_in_debeziums_format() {
    let proxy = Receiver::accepting().await;
    let url = format!("http://127.0.0.1:{}/hook", free_port());
    let params = format!("url={url},proxy={},format=debezium", proxy.url);
    let (_server, client) = serve(Server::stopped(), "Webhook", &params, "").await;
    client.run("INSERT INTO t VALUES (1, 'a'); UPDATE t SET id = 2").await;
    flush(&client, "l").await;
    assert_eq!(proxy.requests()[0].uri.to_string(), url);
    assert_eq!(proxy.accepted().iter().map(|event| &event["op"]).collect::<Vec<_>>(), ["c", "d", "c"]);
}

#[tokio::test]
async fn bad_parameters_are_refused_and_a_start_fails_without_a_receiver() {
    let server = Server::start().await;
    let client = server.client().await;
    let url = format!("url=http://127.0.0.1:{}/hush", free_port());
    let create = |params: &str| format!("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'Webhook' INITPARAMS '{params}')");
    for (params, complaint) in [
        (url.replace("http", "ftp"), "http://"),
        (format!("{url},format=avro"), "Avro"),
        (format!("{url},timeout=0"), "timeout"),
        (format!("{url},signingSecret=hush!"), "base64"),
        (format!("{url},header.Content-Length=1"), "cannot be set"),
    ] {
        let error = client.error(&create(&params)).await;
        assert!(
            error.code == "22023" && error.message.contains(complaint) && !error.message.contains("hush"),
            "{error:?}"
        );
    }
    client.run(&create(&url)).await;
    let error = client.error("CALL SYS.START_ASYNC_EVENT_LISTENER('l')").await;
    assert!(error.message.contains("refused") && !error.message.contains("hush"), "{error:?}");
}
