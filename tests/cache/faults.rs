//! The cache through restarts, restores, refusals and kills.

use super::*;

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_redis_that_restarts_empty_is_logged_and_written_to_again() {
    let mut cache = Hosted::start("").await;
    cache.after("INSERT INTO t VALUES (1, 'a')").await;
    cache.redis.crash();
    cache.admin.run("INSERT INTO t VALUES (2, 'b')").await;
    cache.admin.wait_for_rows("SELECT state FROM sys.queues", &["retrying"]).await;
    cache.redis.launch().await;
    assert_eq!(cache.after("").await, rows(&[(2, "b")]));
    cache.server.wait_for_log("is empty or new").await;
    assert_eq!(cache.after("CALL SYS.BACKFILL('cache', '*')").await, rows(&[(1, "a"), (2, "b")]));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_redis_that_comes_back_from_an_old_snapshot_loses_its_stale_entries() {
    let mut cache = Hosted::start("").await;
    cache.after("INSERT INTO t VALUES (1, 'old'), (2, 'deleted')").await;
    cache.redis.run(&["SET", "other", "kept"]);
    cache.redis.run(&["SAVE"]);
    cache.after("UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2").await;
    cache.redis.crash();
    cache.redis.launch().await;
    cache.server.wait_for_log("came back with old entries").await;
    assert_eq!(cache.redis.entries(), ["other kept"]);
    assert_eq!(cache.after("INSERT INTO t VALUES (3, 'c')").await[1..], rows(&[(3, "c")]));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_purge_removes_the_entries_that_it_would_leave_stale() {
    let cache = Hosted::start("").await;
    cache.after("INSERT INTO t VALUES (1, 'old')").await;
    cache.admin.run("CREATE TABLE loose (n int) ASYNCEVENTLISTENER (cache)").await;
    cache.admin.run("INSERT INTO loose VALUES (1); UPDATE t SET v = 'new'").await;
    cache.admin.wait_for_rows("SELECT state FROM sys.queues", &["blocked"]).await;
    cache.admin.run("CALL SYS.PURGE_QUEUE('cache')").await;
    assert_eq!(cache.after("INSERT INTO t VALUES (2, 'b')").await, rows(&[(2, "b")]));
    cache.server.wait_for_log("missed the events that were purged").await;
    cache.admin.run("ALTER ASYNCEVENTLISTENER cache (BATCHSIZE 7)").await;
    assert_eq!(cache.after("INSERT INTO t VALUES (3, 'c')").await, rows(&[(2, "b"), (3, "c")]));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_run_that_a_later_epoch_has_replaced_writes_nothing() {
    let cache = Hosted::start("").await;
    cache.after("INSERT INTO t VALUES (1, 'a')").await;
    cache.redis.run(&["HINCRBY", &cache.redis.position_key(), "epoch", "1000"]);
    cache.admin.run("UPDATE t SET v = 'late'").await;
    cache.server.wait_for_log("another member has taken over").await;
    cache.admin.wait_for_rows("SELECT state, queued FROM sys.queues", &["retrying|1"]).await;
    assert_eq!(cache.redis.entries(), rows(&[(1, "a")]));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_script_whose_answer_came_too_late_is_not_applied_twice() {
    let mut cache = Hosted::start("transactionTimeout=1").await;
    cache.after("INSERT INTO t VALUES (1, 'a')").await;
    cache.redis.signal(Signal::STOP);
    cache.admin.run("INSERT INTO t VALUES (2, 'b')").await;
    cache.admin.wait_for_rows("SELECT state FROM sys.queues", &["retrying"]).await;
    cache.redis.signal(Signal::CONT);
    assert_eq!(cache.after("").await, rows(&[(1, "a"), (2, "b")]));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_full_redis_still_takes_removals_and_blocks_the_rest_without_parking_it() {
    let cache = Hosted::start("maxRetryAttempts=0").await;
    cache.after("INSERT INTO t VALUES (1, 'a'), (2, 'b')").await;
    cache.redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(cache.after("DELETE FROM t WHERE id = 2").await, rows(&[(1, "a")]));
    cache.admin.run("INSERT INTO t VALUES (3, 'c')").await;
    cache.admin.wait_for_rows("SELECT state, parked FROM sys.queues", &["blocked|0"]).await;
    assert!(cache.admin.value("SELECT last_error FROM sys.queues").await.contains("maxmemory-policy"));
    cache.redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
    assert_eq!(cache.after("").await, rows(&[(1, "a"), (3, "c")]));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_start_names_what_is_wrong_and_finds_the_host_that_takes_writes() {
    let nowhere = free_port().to_string();
    let (primary, replica, cluster, server) = tokio::join!(
        Redis::start(&["--user", "app", "on", ">Sesame", "~*", "+@all"]),
        async {
            Redis::start(&["--replicaof", "127.0.0.1", &nowhere, "--user", "app", "on", ">Sesame", "~*", "+@all"]).await
        },
        async { Redis::start(&["--cluster-enabled", "yes", "--cluster-port", &free_port().to_string()]).await },
        Server::start()
    );
    let admin = server.client().await;
    for (params, cause) in [
        (format!("url={},user=app,password=Sesamy", primary.url()), "Check the user and the password"),
        (format!("url={}", cluster.url()), "Redis Cluster is not supported"),
        (format!("url=redis://127.0.0.1:{nowhere}"), "refused"),
        (format!("url={},mode=pull", primary.url()), "PUSH, INVALIDATE, REFRESH"),
        (format!("url={},writeBehindConfig=T0", primary.url()), "T20;C250"),
    ] {
        let error = format!("{:?}", admin.error(&create_cache(&params, "")).await);
        assert!(error.contains(cause) && !error.contains("Sesam"), "{error}");
        admin.run("DROP ASYNCEVENTLISTENER IF EXISTS cache").await;
    }
    let secret = admin.value("CALL SYS.ENCRYPT_PASSWORD('app', 'Sesame')").await;
    let hosts = format!("127.0.0.1:{nowhere},127.0.0.1:{},127.0.0.1:{}", replica.port, primary.port);
    admin.run(&create_cache(&format!("url=redis://{hosts},user=app,secret={secret}"), "")).await;
    admin.run("CREATE TABLE t (id int PRIMARY KEY, v text) ASYNCEVENTLISTENER (cache)").await;
    admin.run("INSERT INTO t VALUES (1, 'a')").await;
    admin.run(FLUSH).await;
    assert_eq!(primary.entries(), rows(&[(1, "a")]));
    assert!(!server.log().contains("Sesam"));
}

#[tokio::test]
#[ignore = "needs Redis, PostgreSQL and MariaDB"]
async fn a_postgres_source_keeps_redis_and_mariadb_equal_to_it_through_kills() {
    let (mut redis, mut server, postgres, mariadb) = tokio::join!(
        Redis::start(&["--appendonly", "yes", "--appendfsync", "always"]),
        Server::start(),
        Postgres::start(),
        MariaDb::start()
    );
    let (admin, shop) = (server.client().await, postgres.client("postgres").await);
    shop.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(1, 500), 'copied'")
        .await;
    admin.run(&create_cache(&format!("url={}", redis.url()), "ENABLEBATCHCONFLATION true")).await;
    let mirror = format!("LISTENERCLASS 'DBSynchronizer' INITPARAMS 'url={}' MANUALSTART false", mariadb.url("test"));
    admin.run(&format!("CREATE ASYNCEVENTLISTENER mirror ({mirror})")).await;
    admin.run(&create_source(&postgres, "cache, mirror")).await;
    for round in 1..=6 {
        let delivered: u64 = redis.call(&["HGET", &redis.position_key(), "position"]);
        for step in round * 20..round * 20 + 20 {
            shop.run(&format!(
                "INSERT INTO t SELECT {step} * 1000 + n, 'new' FROM generate_series(1, 30) n;
                 UPDATE t SET v = 'v{step}' WHERE id % 29 = {step} % 29;
                 UPDATE t SET id = -id WHERE id % 97 = {step} % 97;
                 DELETE FROM t WHERE id % 101 = {step} % 101"
            ))
            .await;
        }
        let position = || redis.call::<u64>(&["HGET", &redis.position_key(), "position"]);
        eventually("delivery to be under way", async || position() > delivered).await;
        if round % 3 == 0 {
            redis.crash();
            redis.launch().await;
        }
        server.crash_and_restart().await;
    }
    let admin = server.client().await;
    admin.run(FLUSH).await;
    admin.run(&FLUSH.replace("cache", "mirror")).await;
    let entries = r#"SELECT format('public.t:%s {"id":%s,"v":"%s"}', id, id, v) COLLATE "C" FROM t ORDER BY 1"#;
    assert!(redis.entries() == shop.rows(entries).await);
    let all = "SELECT id, v FROM t ORDER BY id";
    assert!(mariadb.rows(all).await == shop.rows(all).await);
}
