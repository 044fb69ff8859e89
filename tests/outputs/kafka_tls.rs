//! TLS and SASL to a real broker, whose certificate is for `localhost` alone.

use std::fs;

use futures::future::join_all;

use super::broker::Broker;
use super::{flush, ids, insert, serve};
use crate::support::{Certificates, Server, free_port};

const TRUST: &str = "kafka.ssl.ca.location=~/root.crt";
const CLIENT: &str = "kafka.ssl.certificate.location=~/client.crt,kafka.ssl.key.location=~/client.key";

/// Its port `ssl` demands a client certificate, and `sasl` the password of `app`.
async fn secure_broker(certificates: &Certificates, ssl: u16, sasl: u16) -> Broker {
    let identity = ["~/server.key", "~/server.crt"].map(|path| fs::read_to_string(certificates.fill(path)).unwrap());
    fs::write(certificates.fill("~/server.pem"), identity.concat()).unwrap();
    let settings = "ssl.keystore.type=PEM\nssl.keystore.location=~/server.pem\n\
        ssl.truststore.type=PEM\nssl.truststore.location=~/root.crt\nlistener.name.ssl.ssl.client.auth=required\n\
        listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL\n\
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512\n\
        listener.name.sasl_ssl.plain.sasl.jaas.config=\
            org.apache.kafka.common.security.plain.PlainLoginModule required user_app=\"hush\";\n\
        listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=\
            org.apache.kafka.common.security.scram.ScramLoginModule required;\n";
    let listeners = format!(",SSL://localhost:{ssl},SASL_SSL://localhost:{sasl}");
    let user = ["--add-scram", "SCRAM-SHA-512=[name=app,password=hush]"];
    Broker::start_with(&listeners, &certificates.fill(settings), &user).await
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_broker_is_reached_over_tls_only_if_each_side_proves_itself() {
    let (certificates, ssl, sasl) = (Certificates::issue(), free_port(), free_port());
    let broker = secure_broker(&certificates, ssl, sasl).await;
    let over = |protocol: &str, address: String, rest: &str| {
        let fixed = format!("kafka.security.protocol={protocol},kafka.broker.address.family=v4");
        certificates.fill(&format!("url=kafka://{address}/secure/0,{fixed},{rest}"))
    };
    let over_ssl = |host: &str, rest: &str| over("SSL", format!("{host}:{ssl}"), rest);
    let over_sasl = |mechanism: &str, rest: &str| {
        over("SASL_SSL", format!("localhost:{sasl}"), &format!("kafka.sasl.mechanism={mechanism},user=app,{rest}"))
    };

    let accepted = [
        (Server::stopped(), over_ssl("localhost", &format!("{TRUST},{CLIENT}"))),
        (Server::stopped(), over_sasl("PLAIN", &format!("password=hush,{TRUST}"))),
        (Server::stopped(), over_sasl("scram-sha-512", &format!("password=hush,{TRUST},exactlyOnce=true"))),
        (
            Server::stopped().with_env("SSL_CERT_FILE", &certificates.fill("~/root.crt")),
            over_sasl("SCRAM-SHA-512", "password=hush"),
        ),
    ];
    for (id, (server, params)) in (1..).zip(accepted) {
        let (_server, client) = serve(server, "KafkaPublisher", &params, "").await;
        insert(&client, [id]).await;
        flush(&client, "l").await;
    }
    assert_eq!(ids(&broker.messages("secure").await), [1, 2, 3, 4]);

    let (password, authority) = ("Check user and password", "kafka.ssl.ca.location");
    let refused = [
        (over_sasl("PLAIN", &format!("password=hushed,{TRUST}")), "Invalid username or password", password),
        (over_sasl("SCRAM-SHA-512", &format!("password=hushed,{TRUST}")), "invalid credentials", password),
        (over_sasl("PLAIN", "password=hush,kafka.ssl.ca.location=~/stranger.crt"), "verify failed", authority),
        (over_sasl("PLAIN", "password=hush"), "verify failed", authority),
        (over_ssl("127.0.0.1", &format!("{TRUST},{CLIENT}")), "verify failed", "host name"),
        // Without our certificate the broker hangs up, and its reason may or may not arrive first.
        (over_ssl("localhost", TRUST), "could not start", "ssl://localhost"),
    ];
    let server = &Server::start().await;
    // Side by side, since a start gives the brokers ten seconds.
    let errors = join_all(refused.iter().enumerate().map(async |(number, (params, ..))| {
        let options = format!("LISTENERCLASS 'KafkaPublisher' INITPARAMS '{params}' MANUALSTART false");
        format!("{:?}", server.client().await.error(&format!("CREATE ASYNCEVENTLISTENER l{number} ({options})")).await)
    }));
    let errors = errors.await;
    for ((params, cause, remedy), error) in refused.iter().zip(&errors) {
        assert!(error.contains(cause) && error.contains(remedy) && !error.contains("hush"), "{params}: {errors:#?}");
    }
    assert!(!server.log().contains("hush"));
}
