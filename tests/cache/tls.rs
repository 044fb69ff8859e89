//! What each TLS mode accepts, from servers whose certificate is for `localhost` alone.

use std::fs;

use aftercommit::connect::{Keys, Params, mysql, postgres};
use aftercommit::error::Result;
use mysql_async::prelude::Queryable;

use super::*;
use crate::support::Certificates;

fn params(certificates: &Certificates, url: &str) -> Params {
    Params::parse(&certificates.fill(&format!("url={url}")), &Keys { urls: &["url"], ..Keys::NONE }, &[0; 32]).unwrap()
}

#[track_caller]
fn check(case: &str, outcome: Result<bool>, expected: &str) {
    let outcome =
        outcome.map_or_else(|error| error.to_string(), |secure| if secure { "encrypted" } else { "plain" }.into());
    assert!(outcome.contains(expected), "{case}: {outcome}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_is_verified_as_its_sslmode_asks_and_sessions_are_pinned() {
    let (certificates, mut server) = (Certificates::issue(), Postgres::start().await);
    let port = server.port;
    let endpoint = |address: &str| {
        let (user, rest) = address.split_once('@').unwrap();
        let url =
            format!("postgresql://{user}:{}@{}", Postgres::PASSWORD, rest.replace('?', &format!(":{port}/postgres?")));
        postgres::Endpoint::new(&params(&certificates, &url), "test")
    };
    let is_secure = async |address: &str| {
        let client = endpoint(address)?.connect().await?;
        let raw = endpoint(address)?.connect_raw().await?;
        let secure: bool =
            client.query_one("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", &[]).await?.get(0);
        assert_eq!(raw.channel_binding.is_some(), secure);
        Ok(secure)
    };
    check("no TLS", is_secure("postgres@127.0.0.1?").await, "plain");
    check("no TLS", is_secure("postgres@127.0.0.1?sslmode=require").await, "does not support TLS");

    let admin = server.client("postgres").await;
    admin.run(&format!("CREATE USER client; CREATE USER secure PASSWORD '{}'", Postgres::PASSWORD)).await;
    admin.run("ALTER USER secure SET DateStyle = German; ALTER USER secure SET statement_timeout = '1h'").await;
    let hba = "hostssl all client all cert\nhostnossl all secure all reject\nhost all all all scram-sha-256\n";
    server.write("pg_hba.conf", hba);
    for file in ["server.crt", "server.key", "root.crt", "stranger.crt", "stranger.key"] {
        server.write(file, fs::read(certificates.fill(&format!("~/{file}"))).unwrap());
    }
    server.settings.extend(["ssl=on".into(), "ssl_ca_file=root.crt".into()]);
    server.restart().await;
    for (address, expected) in [
        ("postgres@127.0.0.1?", "encrypted"),
        ("postgres@127.0.0.1?sslmode=disable", "plain"),
        ("postgres@127.0.0.1?sslmode=allow", "plain"),
        ("secure@127.0.0.1?sslmode=allow", "encrypted"),
        ("secure@127.0.0.1?sslmode=disable", "pg_hba.conf rejects"),
        ("postgres@127.0.0.1?sslmode=require&channel_binding=require", "encrypted"),
        ("postgres@127.0.0.1?sslmode=require&sslrootcert=~/stranger.crt", "UnknownIssuer"),
        ("postgres@127.0.0.1?sslrootcert=~/stranger.crt", "UnknownIssuer"),
        ("postgres@127.0.0.1?sslmode=verify-ca&sslrootcert=~/root.crt", "encrypted"),
        ("postgres@127.0.0.1?sslmode=verify-full&sslrootcert=~/root.crt", "not valid for name"),
        ("postgres@localhost?sslmode=verify-full&sslrootcert=~/root.crt", "encrypted"),
        ("postgres@localhost?sslmode=verify-full", "UnknownIssuer"),
        ("postgres@localhost?sslmode=verify-full&sslrootcert=~/root.key", "holds no certificate"),
        ("client@localhost?sslmode=require", "requires a valid client certificate"),
        ("client@localhost?sslcert=~/client.crt&sslkey=~/client.key", "encrypted"),
    ] {
        check(address, is_secure(address).await, expected);
    }
    let client = endpoint(&format!("secure@127.0.0.1:{},127.0.0.1?", free_port())).unwrap().connect().await.unwrap();
    let settings = "SELECT concat_ws(' ', date '2027-01-02', current_setting('statement_timeout'))";
    assert_eq!(client.query_one(settings, &[]).await.unwrap().get::<_, &str>(0), "2027-01-02 0");

    server.settings.extend(["ssl_cert_file=stranger.crt".into(), "ssl_key_file=stranger.key".into()]);
    server.restart().await;
    let self_signed = "postgres@localhost?sslmode=verify-full&sslrootcert=~/stranger.crt";
    check(self_signed, is_secure(self_signed).await, "encrypted");
    check(self_signed, is_secure(&self_signed.replace("stranger", "root")).await, "invalid peer certificate");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mariadb_is_verified_as_its_url_asks() {
    let (certificates, mut server) = (Certificates::issue(), MariaDb::start().await);
    let port = server.port;
    let is_secure = async |address: &str| {
        let url = format!("jdbc:mysql://app:{}@{}", MariaDb::PASSWORD, address.replace('?', &format!(":{port}/test?")));
        let mut connection = mysql::Endpoint::new(&params(&certificates, &url))?.connect().await?;
        let cipher: Option<(String, String)> = connection.query_first("SHOW STATUS LIKE 'Ssl_cipher'").await?;
        Ok(!cipher.unwrap().1.is_empty())
    };
    check("no TLS", is_secure("127.0.0.1?").await, "plain");
    check("no TLS", is_secure("127.0.0.1?useSSL=true").await, "cannot connect");
    server.args = ["--ssl-cert=~/server.crt", "--ssl-key=~/server.key"].map(|arg| certificates.fill(arg)).into();
    server.crash_and_restart().await;
    for (address, expected) in [
        ("127.0.0.1?", "encrypted"),
        ("127.0.0.1?useSSL=false", "plain"),
        ("127.0.0.1?sslMode=REQUIRED", "encrypted"),
        ("127.0.0.1?sslMode=VERIFY_CA&ssl-ca=~/root.crt", "encrypted"),
        ("127.0.0.1?sslMode=VERIFY_CA&ssl-ca=~/stranger.crt", "UnknownIssuer"),
        ("127.0.0.1?sslMode=VERIFY_IDENTITY&ssl-ca=~/root.crt", "not valid for name"),
        ("localhost?sslMode=verify-full&serverSslCert=~/root.crt", "encrypted"),
        ("localhost?sslMode=VERIFY_IDENTITY", "UnknownIssuer"),
    ] {
        check(address, is_secure(address).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn rediss_is_always_verified() {
    let (certificates, port) = (Certificates::issue(), free_port());
    let args = format!(
        "--tls-port {port} --tls-cert-file ~/server.crt --tls-key-file ~/server.key --tls-ca-cert-file ~/root.crt"
    );
    let args = certificates.fill(&args);
    let (redis, server) = (Redis::start(&args.split(' ').collect::<Vec<_>>()).await, Server::start().await);
    let admin = server.client().await;
    let create = |host: &str, options: &str| {
        let url = format!("url=rediss://{host}:{port}/0?sslcert=~/client.crt&sslkey=~/client.key{options}");
        create_cache(&certificates.fill(&url), "")
    };
    for (host, options, cause) in
        [("localhost", "", "UnknownIssuer"), ("127.0.0.1", "&sslrootcert=~/root.crt", "not valid for name")]
    {
        let error = admin.error(&create(host, options)).await;
        assert!(error.message.contains(cause), "{error:?}");
        admin.run("DROP ASYNCEVENTLISTENER IF EXISTS cache").await;
    }
    admin.run(&create("localhost", "&sslrootcert=~/root.crt")).await;
    admin.run("CREATE TABLE t (id int PRIMARY KEY, v text) ASYNCEVENTLISTENER (cache)").await;
    admin.run("INSERT INTO t VALUES (1, 'a')").await;
    admin.run(FLUSH).await;
    assert_eq!(redis.entries(), rows(&[(1, "a")]));
}
