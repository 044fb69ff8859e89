//! Examples with a database as their source or target.

use super::flush;
use crate::support::*;

/// Of every user that an example names.
const SECRET: &str = "secret";
const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, total numeric(8, 2))";

/// A server whose environment has the passwords that the examples ask for.
fn server() -> Server {
    let names = ["SHOP", "COPY", "MIRROR", "OLD", "NEW"];
    names.iter().fold(Server::stopped(), |server, name| server.with_env(&format!("{name}_PASSWORD"), SECRET))
}

/// Makes a database whose owner is no superuser, and returns its address and the owner's connection.
async fn database(postgres: &Postgres, name: &str, user: &str) -> (String, Client) {
    let admin = postgres.client("postgres").await;
    if admin.rows(&format!("SELECT FROM pg_roles WHERE rolname = '{user}'")).await.is_empty() {
        admin.run(&format!("CREATE USER {user} REPLICATION PASSWORD '{SECRET}'")).await;
    }
    admin.run(&format!("CREATE DATABASE {name} OWNER {user}")).await;
    (format!("127.0.0.1:{}/{name}", postgres.port), Client::connect(&postgres.url_as(user, SECRET, name)).await)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_is_mirrored_whole_or_in_part() {
    let (postgres, server) = tokio::join!(Postgres::start(), server().started());
    let (client, (from, shop)) = (server.client().await, database(&postgres, "shop", "app").await);
    shop.run("CREATE TABLE users (id int PRIMARY KEY, ssn text); INSERT INTO users VALUES (1, 'private')").await;
    let (to, whole) = database(&postgres, "whole", "app").await;
    let printed = server.psql(&example("mirror", &[("primary/shop", &from), ("replica/shop", &to)])).await.success();
    assert!(printed.contains("public.users|1|0|0|0"), "{printed}");
    assert_eq!(whole.rows("TABLE users").await, ["1|private"]);
    client.run("DROP SOURCE shop; DROP ASYNCEVENTLISTENER mirror").await;

    shop.run("CREATE TABLE visits (page text); INSERT INTO visits VALUES ('home')").await;
    let (to, part) = database(&postgres, "part", "app").await;
    client.run(&example("postgres-source", &[("db/shop", &from), ("replica/shop", &to)])).await;
    assert_eq!(part.rows("TABLE users; TABLE visits").await, ["1", "home"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn hosted_rows_reach_a_database_and_rejected_ones_are_set_aside() {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let mut postgres = Postgres::stopped().await;
    postgres.write("server.key", issued.signing_key.serialize_pem());
    let authority = postgres.write("server.crt", issued.cert.pem());
    postgres.settings.push("ssl=on".into());
    let server = server().with_env("SSL_CERT_FILE", authority.to_str().unwrap());
    let ((), server) = tokio::join!(postgres.launch(), server.started());
    let (client, (to, shop)) = (server.client().await, database(&postgres, "shop", "app").await);
    client.run(&example("from-gemfire-xd", &[("db/shop", &to)])).await;
    client.run("INSERT INTO orders VALUES (1, 5)").await;
    flush(&client, "sync").await;
    assert_eq!(shop.rows("TABLE orders").await, ["1|5.00"]);

    let (to, replica) = database(&postgres, "replica", "mirror").await;
    replica.run(&format!("{ORDERS}; INSERT INTO orders VALUES (2, 0), (3, 0)")).await;
    client.run(&example("database", &[("replica.example.com/shop", &to)])).await;
    client.run("DELETE FROM orders; ALTER TABLE orders SET ASYNCEVENTLISTENER (mirror)").await;
    let steps = example("rejected-event", &[("42", "3")]);
    let [skip, look, replay, discard, verify] = *steps.lines().collect::<Vec<_>>() else { panic!("{steps}") };
    for (id, remedy) in [(2, replay), (3, discard)] {
        client.run(&format!("INSERT INTO orders VALUES ({id}, 5)")).await;
        client.wait_for_rows("SELECT state FROM sys.queues WHERE listener = 'mirror'", &["blocked"]).await;
        client.run(skip).await;
        assert!(client.value(look).await.contains("duplicate key"));
        replica.run(&format!("DELETE FROM orders WHERE id = {id}")).await;
        client.run(remedy).await;
        flush(&client, "mirror").await;
    }
    assert!(client.value(verify).await.starts_with("public.orders|2|1|0|0|"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_cut_over_guide_ends_with_a_database_that_takes_writes() {
    let (postgres, server) = tokio::join!(Postgres::start(), server().started());
    let ((from, old), (to, new)) =
        (database(&postgres, "old", "capture").await, database(&postgres, "new", "mirror").await);
    old.run("CREATE TABLE orders (id serial PRIMARY KEY); INSERT INTO orders VALUES (DEFAULT), (DEFAULT)").await;
    let admin = postgres.client("new").await;
    admin.run("GRANT capture TO mirror").await;
    let mut dump = shell(server.path(""), &example("cut-over-schema", &[]));
    dump.env("OLD", postgres.url("old")).env("NEW", postgres.url("new"));
    run(dump, "").await.success();
    if admin.value("SELECT current_setting('server_version_num')::int >= 150000").await == "t" {
        admin.run(&example("cut-over-grant", &[])).await;
    }
    let client = server.client().await;
    client.run(&example("cut-over-copy", &[("old.example.com/shop", &from), ("new.example.com/shop", &to)])).await;
    assert_eq!(client.value(&example("cut-over-verify", &[])).await, "public.orders|2|0|0|0|NULL");
    old.run("INSERT INTO orders DEFAULT VALUES").await;
    assert_eq!(client.rows(&example("cut-over-drain", &[])).await, ["running|0|0|0", "public.orders|3|0|0|0|NULL"]);
    client.run(&[example("cut-over-sequences", &[]), example("cut-over-switch", &[])].concat()).await;
    assert_eq!(new.value("INSERT INTO orders DEFAULT VALUES RETURNING id").await, "4");
    assert_eq!(admin.value("SELECT count(*) FROM pg_replication_slots").await, "0");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn event_tables_are_set_up_from_a_shell_and_polled() {
    let (postgres, mariadb, server) = tokio::join!(Postgres::start(), MariaDb::start(), server().started());
    let (from, shop) = database(&postgres, "shop", "app").await;
    shop.run(ORDERS).await;
    mariadb
        .run(&format!(
            "CREATE DATABASE shop; USE shop; {ORDERS};
             GRANT SELECT, UPDATE, DELETE ON shop.* TO poller@'127.0.0.1' IDENTIFIED BY '{SECRET}'"
        ))
        .await;
    let login = format!("[client]\nhost=127.0.0.1\nport={}\nuser=app\npassword={}\n", mariadb.port, MariaDb::PASSWORD);
    server.write(".my.cnf", login);
    let mut triggers = shell(server.path(""), &example("event-table-triggers", &[]));
    triggers.current_dir(PROJECT).envs([("PGHOST", "127.0.0.1"), ("PGUSER", "app"), ("PGPASSWORD", SECRET)]);
    triggers.env("PGPORT", postgres.port.to_string());
    run(triggers, "").await.success();
    shop.run("INSERT INTO orders VALUES (1, 5); ALTER TABLE aftercommit_events RENAME TO WBIA_JDBC_EventStore").await;
    mariadb.run("INSERT INTO shop.orders VALUES (1, 5)").await;

    let client = server.client().await;
    for listener in ["mirror", "endpoint"] {
        let options = format!("LISTENERCLASS 'FileWriter' INITPARAMS 'path={listener}' MANUALSTART false");
        client.run(&format!("CREATE ASYNCEVENTLISTENER {listener} ({options} BATCHTIMEINTERVAL 0)")).await;
    }
    client.run(&example("event-table-source", &[("db/shop", &format!("127.0.0.1:{}/shop", mariadb.port))])).await;
    client.run(&example("from-websphere-adapters", &[("db/shop", &from)])).await;
    client.wait_for_rows("SELECT delivered FROM sys.queues", &["1", "1"]).await;
}
