//! The manual's examples of a cache.

use super::*;

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_examples_of_the_manual_store_the_entries_that_it_shows() {
    let (redis, server) = tokio::join!(Redis::start(&[]), Server::start());
    let (admin, address) = (server.client().await, format!("127.0.0.1:{}", redis.port));
    server.write("exit.xml", example("descriptor", &[("redis1:6379", &address), ("redis2:6379", &address)]));
    admin.run(&[example("cache", &[("cache:6379", &address)]), example("from-extreme-scale", &[])].concat()).await;
    admin
        .run(
            "CREATE TABLE orders (id int PRIMARY KEY, total numeric, note text) ASYNCEVENTLISTENER (cache);
             CREATE TABLE customer (customer_id int PRIMARY KEY, full_name text) ASYNCEVENTLISTENER (grid);
             INSERT INTO orders VALUES (7, 19.90); INSERT INTO customer VALUES (7, 'Ada')",
        )
        .await;
    admin.run(&format!("{FLUSH}; {}", FLUSH.replace("cache", "grid"))).await;
    let shown = example("cache-entry", &[("> GET ", ""), ("\n", " ")]);
    assert_eq!(redis.entries(), [r#"Shop:Customer:7 {"id":7,"fullName":"Ada"}"#, shown.trim_end()]);
}
