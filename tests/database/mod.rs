//! `DBSynchronizer`, `VERIFY` and `SYNC_SEQUENCES`.

mod crashes;
mod failures;
mod mysql;
mod order;
mod rows;
mod shapes;
mod verify;

use crate::support::*;

/// A PostgreSQL server with the databases `source` and `target`, and aftercommit between them.
/// The role `plain` is no superuser and can only create tables in the target's `public`.
struct Mirror {
    admin: Client,
    source: Client,
    target: Client,
    server: Server,
    postgres: Postgres,
}

impl Mirror {
    async fn new() -> Mirror {
        let (postgres, server) = tokio::join!(Postgres::start(), Server::start());
        let (source, target) = (postgres.create_database("source").await, postgres.create_database("target").await);
        target.run("CREATE ROLE plain LOGIN PASSWORD 'plain'; GRANT CREATE ON SCHEMA public TO plain").await;
        Mirror { admin: server.client().await, source, target, server, postgres }
    }

    /// Runs the same statements in both databases. At the target, `plain` owns what they make.
    async fn both(&self, sql: &str) {
        self.source.run(sql).await;
        self.target.run(&format!("SET ROLE plain; {sql}; RESET ROLE")).await;
    }

    fn as_superuser(&self) -> String {
        format!("url={}", self.postgres.url("target"))
    }

    fn as_plain(&self) -> String {
        format!("url={}", self.postgres.url_as("plain", "plain", "target"))
    }

    /// Starts the listener `L`.
    async fn listen(&self, params: &str) {
        let options = "MANUALSTART false BATCHTIMEINTERVAL 0";
        let sql =
            format!("CREATE ASYNCEVENTLISTENER l (LISTENERCLASS 'DBSynchronizer' INITPARAMS '{params}' {options})");
        self.admin.run(&sql).await;
    }

    /// Has `L` follow the source's tables.
    async fn capture(&self) {
        let params = format!("INITPARAMS 'url={}' INCLUDE '*'", self.postgres.url("source"));
        self.admin.run(&format!("CREATE SOURCE s (SOURCETYPE 'postgres' {params}) ASYNCEVENTLISTENER (l)")).await;
    }

    async fn follow(&self, params: &str) {
        self.listen(params).await;
        self.capture().await;
        self.flush().await;
    }

    /// Fails at once, with the cause, if the listener is blocked.
    async fn flush(&self) {
        eventually("the listener to catch up", async || {
            let outcome = self.admin.try_rows("CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('l', true, 5)").await;
            let trouble = self.admin.rows("SELECT last_error FROM SYS.QUEUES WHERE state = 'blocked'").await;
            assert!(outcome.is_ok() || trouble.is_empty(), "{trouble:?}");
            outcome.is_ok()
        })
        .await;
    }

    async fn pause(&self) {
        self.admin.run("CALL SYS.STOP_ASYNC_EVENT_LISTENER('l')").await;
    }

    async fn wait_until_queued(&self) {
        let end = self.source.value("SELECT pg_logical_emit_message(true, 'test', '')").await;
        let sql = format!("SELECT count(*) FROM pg_replication_slots WHERE confirmed_flush_lsn < '{end}'");
        self.source.wait_for_rows(&sql, &["0"]).await;
    }

    /// Starts the listener once all that the source has committed is queued, and so goes as a backlog.
    async fn resume(&self) {
        self.wait_until_queued().await;
        self.admin.run("CALL SYS.START_ASYNC_EVENT_LISTENER('l')").await;
    }

    /// Waits until the listener is blocked with this in its error, and returns the error.
    async fn blocked_by(&self, text: &str) -> String {
        let sql = "SELECT last_error FROM SYS.QUEUES WHERE state = 'blocked'";
        let find = async || self.admin.rows(sql).await.into_iter().find(|error| error.contains(text));
        eventually_some(&format!("the listener to be blocked by {text:?}"), find).await
    }

    /// Waits until the listener is blocked, runs the statements that its error gives, and has it go on.
    async fn obey(&self, text: &str) {
        let error = self.blocked_by(text).await;
        let sql = error.split_once("Run this at the target: ").unwrap_or_else(|| panic!("no remedy in {error}")).1;
        self.target.run(sql.rsplit_once(';').unwrap().0).await;
        self.pause().await;
        self.admin.run("CALL SYS.START_ASYNC_EVENT_LISTENER('l')").await;
    }

    /// Once the listener has caught up, both databases have the same text in these tables.
    async fn assert_same(&self, tables: &[&str]) {
        self.flush().await;
        for table in tables {
            let sql = format!("SELECT to_jsonb(t)::text FROM ONLY {table} t ORDER BY 1");
            let (source, target) = (self.source.rows(&sql).await, self.target.rows(&sql).await);
            let first = source.iter().zip(&target).find(|(source, target)| source != target);
            assert!(
                source == target,
                "{table}: {} rows became {}: {:.600}",
                source.len(),
                target.len(),
                format!("{first:?}")
            );
        }
    }

    /// Each table as `name|rows|missing|extra|different|sample keys`.
    async fn verify(&self) -> Vec<String> {
        self.admin.rows("CALL SYS.VERIFY('l')").await
    }

    async fn assert_verified(&self) {
        let verdicts = self.verify().await;
        assert!(!verdicts.is_empty() && verdicts.iter().all(|it| it.ends_with("|0|0|0|NULL")), "{verdicts:#?}");
    }
}
