//! `CacheSynchronizer` against a real Redis, and outbound TLS against each kind of server.

mod descriptor;
mod examples;
mod faults;
mod modes;
mod redis_server;
mod tls;

use redis_server::Redis;

use crate::support::*;

const FLUSH: &str = "CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('cache', true, 100)";

fn create_cache(params: &str, options: &str) -> String {
    format!(
        "CREATE ASYNCEVENTLISTENER cache (LISTENERCLASS 'CacheSynchronizer' INITPARAMS '{params}' \
         MANUALSTART false BATCHTIMEINTERVAL 0 {options})"
    )
}

/// A hosted table `t`, cached by the listener `cache`.
struct Hosted {
    redis: Redis,
    server: Server,
    admin: Client,
}

impl Hosted {
    async fn start(params: &str) -> Hosted {
        let (redis, server) = tokio::join!(Redis::start(&[]), Server::start());
        let admin = server.client().await;
        admin.run(&create_cache(&format!("url={},{params}", redis.url()), "")).await;
        admin.run("CREATE TABLE t (id int PRIMARY KEY, v text) ASYNCEVENTLISTENER (cache)").await;
        Hosted { redis, server, admin }
    }

    /// The entries once the statements are delivered.
    async fn after(&self, sql: &str) -> Vec<String> {
        self.admin.run(sql).await;
        self.admin.run(FLUSH).await;
        self.redis.entries()
    }
}

/// The entries of rows of `t`.
fn rows(rows: &[(u32, &str)]) -> Vec<String> {
    rows.iter().map(|(id, v)| format!(r#"public.t:{id} {{"id":{id},"v":"{v}"}}"#)).collect()
}

/// Has a source `shop` send all of PostgreSQL's tables to these listeners.
fn create_source(postgres: &Postgres, listeners: &str) -> String {
    format!(
        "CREATE SOURCE shop (SOURCETYPE 'postgres' INITPARAMS 'url={}' INCLUDE 'public.*') \
         ASYNCEVENTLISTENER ({listeners})",
        postgres.url("postgres")
    )
}
