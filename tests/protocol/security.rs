//! Logins, roles and TLS.

use std::process::Command;

use crate::support::{Client, PASSWORD, Server, psql, run};

#[tokio::test]
async fn a_wrong_password_and_an_unknown_user_are_refused_alike() {
    let server = Server::start().await;
    for user in ["admin", "nobody"] {
        let refusal = Client::try_connect(&server.url_as(user, "wrong-guess")).await.err().unwrap();
        assert_eq!(refusal.code, "28P01");
        assert_eq!(refusal.message, format!("password authentication failed for user \"{user}\""));
        server.wait_for_log(&refusal.message).await;
    }
    assert!(!server.log().contains("wrong-guess") && !server.log().contains(PASSWORD));
}

#[tokio::test]
async fn each_role_can_do_only_its_own_work() {
    let server = Server::start().await;
    let admin = server.client().await;
    admin.run("CREATE TABLE t (id int); CREATE USER w PASSWORD 'pw' ROLE writer; CREATE USER m PASSWORD 'pm'").await;
    admin.run("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'FileWriter' INITPARAMS 'path=out.json')").await;
    let (writer, monitor) =
        (Client::connect(&server.url_as("w", "pw")).await, Client::connect(&server.url_as("m", "pm")).await);
    monitor.run("SELECT * FROM sys.queues").await;
    for statement in ["INSERT INTO t VALUES (1)", "SELECT * FROM t", "UPDATE t SET id = 2", "DELETE FROM t"] {
        writer.run(statement).await;
        assert_eq!(monitor.sqlstate(statement).await, "42501", "{statement}");
    }
    for statement in [
        "CREATE ASYNCEVENTLISTENER other (LISTENERCLASS 'FileWriter' INITPARAMS 'path=other.json')",
        "CALL SYS.START_ASYNC_EVENT_LISTENER('l')",
        "CREATE DISKSTORE store",
        "CREATE SOURCE s (SOURCETYPE 'postgres' INITPARAMS 'file=source.properties' INCLUDE '*')",
        "ALTER TABLE t SET ASYNCEVENTLISTENER (l)",
        "MAPPINGS EXIT /+ program +/",
        "CALL SYS.ENCRYPT_PASSWORD('u', 'p')",
        "CREATE USER x PASSWORD 'px'",
        "ALTER USER admin PASSWORD 'mine'",
        "ALTER USER w ROLE admin",
    ] {
        assert_eq!(writer.sqlstate(statement).await, "42501", "{statement}");
        assert_eq!(monitor.sqlstate(statement).await, "42501", "{statement}");
    }
}

#[tokio::test]
async fn changes_to_a_user_reach_its_open_connections_and_survive_a_crash() {
    let mut server = Server::start().await;
    let admin = server.client().await;
    admin
        .run("CREATE TABLE t (id int); CREATE USER app PASSWORD 'old' ROLE writer; CREATE USER gone PASSWORD 'p'")
        .await;
    let (app, gone) =
        (Client::connect(&server.url_as("app", "old")).await, Client::connect(&server.url_as("gone", "p")).await);
    let insert = app.prepare("INSERT INTO t VALUES (1)").await.unwrap();
    admin.run("ALTER USER app PASSWORD 'grüße' ROLE monitor; DROP USER gone").await;
    assert_eq!(app.execute(&insert, &[]).await.unwrap_err().code().unwrap().code(), "42501");
    assert!(gone.try_rows("SELECT * FROM sys.queues").await.is_err());
    server.wait_for_log("user \"gone\" has been dropped").await;

    server.crash_and_restart().await;
    assert_eq!(Client::try_connect(&server.url_as("app", "old")).await.err().unwrap().code, "28P01");
    Client::connect(&server.url_as("app", "gr%C3%BC%C3%9Fe")).await;
}

#[tokio::test]
async fn a_password_can_be_given_as_its_verifier() {
    let server = Server::start().await;
    let verifier = postgres_protocol::password::scram_sha_256(b"never-sent");
    server.client().await.run(&format!("ALTER USER admin PASSWORD '{verifier}'")).await;
    Client::connect(&server.url_as("admin", "never-sent")).await;
}

#[tokio::test]
#[ignore = "needs psql"]
async fn with_a_certificate_clients_must_use_tls_and_can_bind_their_login_to_it() {
    let mut server = Server::stopped().with_certificate();
    let key = std::fs::read_to_string(server.path("server.key")).unwrap();
    server.write("server.key", format!("\u{feff}{}", key.replace('\n', "\r\n")));
    server.launch().await;
    let connect = |options: &str| -> Command { psql(&format!("{}?{options}", server.url())) };
    let verified = format!("sslmode=verify-full&sslrootcert={}", server.path("server.crt").display());
    for binding in ["require", "disable"] {
        let output = run(connect(&format!("{verified}&channel_binding={binding}")), "SELECT repeat('x', 300000)").await;
        assert_eq!(output.success().trim_end().len(), 300_000);
    }
    assert!(run(connect("sslmode=disable"), "").await.failure().contains("only connections with TLS"));
}

#[tokio::test]
async fn unusable_tls_files_stop_the_start_and_are_named() {
    let mut server = Server::stopped().with_certificate();
    server.write("server.key", rcgen::KeyPair::generate().unwrap().serialize_pem());
    assert!(server.failed_launch().await.contains("server.key for TLS: it does not go with the certificate"));
    server.write("server.crt", "not a certificate");
    assert!(server.failed_launch().await.contains("server.crt for TLS: it holds no certificate"));
}

#[tokio::test]
async fn listening_beyond_loopback_without_tls_is_refused() {
    let mut server = Server::stopped().with_args(&["--http", "0.0.0.0:0"]);
    let log = server.failed_launch().await;
    assert!(log.contains("--http 0.0.0.0:0 is open to the network") && log.contains("--allow-plaintext"), "{log}");
    let mut command = crate::support::aftercommit();
    command.current_dir(server.path("")).args(["serve", "--listen", "0.0.0.0:0"]);
    assert!(run(command, "").await.failure().contains("--listen 0.0.0.0:0 is open to the network"));

    // With the flag it gets as far as the port, which is taken, so that nothing is ever exposed.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.args = vec!["--http".into(), format!("0.0.0.0:{}", taken.local_addr().unwrap().port())];
    let log = server.with_env("AFTERCOMMIT_ALLOW_PLAINTEXT", "yes").failed_launch().await;
    assert!(log.contains("cannot listen on 0.0.0.0"), "{log}");
}
