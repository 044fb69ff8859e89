//! The Compose file's topology and scripts, as plain processes. No image is built.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Postgres, Server, eventually, free_port, psql, run};

/// The services as Compose resolves them, in a copy of `docker/` in which `prepare.sh` has run.
async fn services(copy: &Path) -> Value {
    let script = "cd \"$1\" && cp *.sh *.sql compose.yaml \"$2\" && cd \"$2\" && ./prepare.sh && ./prepare.sh &&
        /usr/bin/docker-compose config |
        /usr/bin/python3 -c 'import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin)[\"services\"], sys.stdout)'";
    let mut shell = Command::new("sh");
    shell.args(["-c", script, "sh", concat!(env!("CARGO_MANIFEST_DIR"), "/docker")]).arg(copy);
    serde_json::from_str(&run(shell, "").await.success()).unwrap()
}

/// The file on the host that a service sees at `path`.
fn mounted<'a>(service: &'a Value, path: &str) -> Option<&'a str> {
    let mut volumes = service["volumes"].as_array().unwrap().iter();
    volumes.find_map(|volume| volume.as_str()?.strip_suffix(&format!(":{path}:ro")))
}

/// What the postgres image makes of a service's environment.
async fn database(service: &Value) -> (Postgres, crate::support::Client) {
    let postgres = Postgres::start().await;
    let setting = |name| service["environment"][name].as_str().unwrap();
    let client = postgres.create_database(setting("POSTGRES_DB")).await;
    client.run(&format!("ALTER USER postgres PASSWORD '{}'", setting("POSTGRES_PASSWORD"))).await;
    if let Some(script) = mounted(service, "/docker-entrypoint-initdb.d/shop.sql") {
        client.run(&std::fs::read_to_string(script).unwrap()).await;
    }
    (postgres, client)
}

async fn is_healthy(member: &Server) -> bool {
    let mut check = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/docker/healthcheck.sh"));
    check.envs(member.env.clone());
    run(check, "").await.status.success()
}

#[tokio::test]
#[ignore = "needs PostgreSQL and docker-compose"]
async fn the_compose_topology_mirrors_its_source_through_the_loss_of_a_member() {
    let copy = tempfile::tempdir().unwrap();
    let services = services(copy.path()).await;
    let ((source, shop), (target, mirror)) = tokio::join!(database(&services["source"]), database(&services["target"]));
    let hosts = [("a:1528", free_port()), ("b:1528", free_port()), ("c:1528", free_port())];
    let hosts = [&hosts[..], &[("source:5432", source.port), ("target:5432", target.port)]].concat();
    let mut members = ["a", "b", "c"].map(|name| {
        let mut member = Server::stopped();
        member.env = vec![("AFTERCOMMIT_HTTP".into(), format!("127.0.0.1:{}", free_port()))];
        for (variable, value) in services[name]["environment"].as_object().unwrap() {
            let value = value.as_str().unwrap();
            let value = mounted(&services[name], value).unwrap_or(value).replace("0.0.0.0", name);
            let on_loopback = |value: String, &(host, port)| value.replace(host, &format!("127.0.0.1:{port}"));
            member.env.push((variable.clone(), hosts.iter().fold(value, on_loopback)));
        }
        member
    });
    assert!(!is_healthy(&members[0]).await);
    members.iter_mut().rev().for_each(Server::spawn);
    for member in &mut members {
        member.ready().await;
        eventually("the health check to pass", async || is_healthy(member).await).await;
    }
    let items = "SELECT item FROM orders ORDER BY id";
    mirror.wait_for_rows(items, &["kettle", "teapot"]).await;

    let password = services["a"]["environment"]["AFTERCOMMIT_PASSWORD"].as_str().unwrap();
    let certificate = copy.path().join("tls/server.crt");
    let url =
        format!("{}?sslmode=verify-full&sslrootcert={}", members[2].url_as("admin", password), certificate.display());
    let running = "SELECT count(*) FROM sys.members WHERE status = 'RUNNING'";
    eventually("three members", async || run(psql(&url), running).await.success() == "3\n").await;
    members[0].kill();
    shop.run("INSERT INTO orders (item, total) VALUES ('cup', 3)").await;
    mirror.wait_for_rows(items, &["kettle", "teapot", "cup"]).await;
}
