//! Event tables, made by the scripts in `sql/`, in PostgreSQL and in MariaDB.

/// Runs each of these `async fn(Shop)` once on each database.
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$case(super::Shop::postgres().await).await;
            }

            #[tokio::test]
            #[ignore = "needs MariaDB"]
            async fn mariadb() {
                super::$case(super::Shop::mariadb().await).await;
            }
        }
    )*};
}

mod polling;
mod recovery;
mod values;

use mysql_async::prelude::Queryable;
use serde_json::Value;

use crate::cluster::group::{FLUSH, audited};
use crate::support::*;

const AUDIT: &str = "CREATE ASYNCEVENTLISTENER audit (LISTENERCLASS 'FileWriter' INITPARAMS 'path=audit.json' \
    MANUALSTART false BATCHTIMEINTERVAL 0)";

/// A database with the event table and an empty table `t (id, v)` that has no triggers yet.
enum Shop {
    Postgres(Postgres, Client),
    MariaDb(MariaDb),
}

/// A second connection, for transactions and locks.
enum Session {
    Postgres(Client),
    MariaDb(mysql_async::Conn),
}

impl Shop {
    async fn postgres() -> Shop {
        let postgres = Postgres::start().await;
        let client = postgres.client("postgres").await;
        Shop::Postgres(postgres, client).prepared(include_str!("../../sql/event-table-postgres.sql")).await
    }

    async fn mariadb() -> Shop {
        Shop::MariaDb(MariaDb::start().await).prepared(include_str!("../../sql/event-table-mysql.sql")).await
    }

    async fn prepared(self, script: &str) -> Shop {
        self.rows(script).await;
        self.rows("CREATE TABLE t (id int PRIMARY KEY, v text)").await;
        self
    }

    fn either<'a>(&self, postgres: &'a str, mariadb: &'a str) -> &'a str {
        if matches!(self, Shop::Postgres(..)) { postgres } else { mariadb }
    }

    fn url(&self) -> String {
        match self {
            Shop::Postgres(postgres, _) => postgres.url("postgres"),
            Shop::MariaDb(mariadb) => mariadb.url("test"),
        }
    }

    async fn rows(&self, sql: &str) -> Vec<String> {
        match self {
            Shop::Postgres(_, client) => client.rows(sql).await,
            Shop::MariaDb(mariadb) => mariadb.rows(sql).await,
        }
    }

    async fn wait_for_rows(&self, sql: &str, expected: &[&str]) {
        eventually_eq(async || self.rows(sql).await, expected).await;
    }

    async fn session(&self) -> Session {
        match self {
            Shop::Postgres(postgres, _) => Session::Postgres(postgres.client("postgres").await),
            Shop::MariaDb(mariadb) => Session::MariaDb(mariadb.connect().await),
        }
    }

    /// Gives a table its triggers.
    async fn watch(&self, table: &str) {
        let script = match self {
            Shop::Postgres(..) => vec![format!("CALL aftercommit_watch('{table}')")],
            _ => self.rows(&format!("SELECT statement FROM aftercommit_triggers WHERE table_name = '{table}'")).await,
        };
        self.rows(&script.join("\n")).await;
    }

    async fn insert(&self, ids: impl Iterator<Item = i64>) {
        let values: Vec<_> = ids.map(|id| format!("({id}, 'new')")).collect();
        self.rows(&format!("INSERT INTO t VALUES {}", values.join(","))).await;
    }

    fn create_source(&self, params: &str, options: &str) -> String {
        format!(
            "CREATE SOURCE shop (SOURCETYPE 'eventtable' INITPARAMS 'url={},{params}' POLLPERIOD 20 {options}) \
             ASYNCEVENTLISTENER (audit)",
            self.url()
        )
    }

    /// A server that polls into `audit.json`.
    async fn polled(&self, params: &str, options: &str) -> Server {
        let server = Server::start().await;
        let admin = server.client().await;
        admin.run(AUDIT).await;
        admin.run(&self.create_source(params, options)).await;
        server
    }
}

impl Session {
    async fn run(&mut self, sql: &str) {
        match self {
            Session::Postgres(client) => client.run(sql).await,
            Session::MariaDb(connection) => connection.query_drop(sql).await.unwrap(),
        }
    }
}

/// All that was delivered, once the table has drained.
async fn events(server: &Server) -> Vec<Value> {
    server.client().await.run(FLUSH).await;
    audited(server)
}

/// The events of `t`, such as `U 7 new` and `D 7`.
async fn changes(server: &Server) -> Vec<String> {
    let brief = |event: &Value| {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        format!("{} {} {}", text(&event["change_op"]), event["key"]["id"], text(&event["after_image"]["v"]))
            .trim()
            .to_owned()
    };
    events(server).await.iter().map(brief).collect()
}
