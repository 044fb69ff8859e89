use serde_json::json;

use super::{assert_has, capture, files, flush, ids, insert, listen, postgres_with_every_type, reader, serve};
use crate::support::{Postgres, Server, eventually};

#[tokio::test]
#[ignore = "needs PostgreSQL and the Python readers"]
async fn fastavro_reads_logical_types_and_odd_values_exactly() {
    let (postgres, server) = tokio::join!(postgres_with_every_type(), Server::start());
    let client = server.client().await;
    listen(&client, "l", "FileWriter", "path=out/*.avro,format=avro", "").await;
    capture(&client, &postgres, &["l"]).await;
    postgres.psql("postgres", concat!(include_str!("changes.sql"), include_str!("odd_values.sql"))).await.success();
    flush(&client, "l").await;

    let kinds = files(&server.path("out"), "public.kinds.");
    assert_eq!(kinds.len(), 2, "the first odd value starts a file with the wide schema");
    let events = reader("containers", &kinds, "").await;
    assert_eq!(reader("containers_as_last", &kinds, "").await[..3], events[..3]);
    let rows: Vec<_> = events.iter().map(|event| &event["after_image"]).collect();
    assert_has(&events[0], json!({"object_name": "public.kinds", "change_op": "I", "key": {"id": 1}, "unchanged": []}));
    assert_has(
        rows[0],
        json!({
            "flag": true, "big": 9007199254740993u64, "single": 1.5, "double": 0.1, "price": "Decimal 19.99", "free": "3.14159",
            "wide": "Decimal 123456789012345678901234567890.0123456789", "words": "a \"b\"\n\\ größe 倉庫", "blob": "bytes 00ff5c27",
            "uid": "UUID a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "day": "date 2025-03-09", "clock": "time 10:11:12.345678",
            "moment": "datetime 2025-03-09 06:00:00.100000", "instant": "datetime 2025-03-09 06:00:00.100000+00:00",
            "texts": ["a", "b,c", null, "NULL"], "prices": ["Decimal 1.50", "Decimal -2.00"],
        }),
    );
    assert_has(
        rows[2],
        json!({"price": "Decimal -1.28", "moment": "datetime 1969-12-31 23:59:59.999999", "numbers": []}),
    );
    assert_has(
        rows[3],
        json!({"single": "float NaN", "clock": "24:00:00", "moment": "infinity", "price": "Decimal 0.00"}),
    );
    assert_has(rows[4], json!({"day": "0044-03-15 BC"}));
    assert_has(rows[5], json!({"price": "NaN", "texts": r#"{{p,NULL},{"NULL","r,s"}}"#}));

    let memo = reader("containers", &files(&server.path("out"), "public.memo."), "").await;
    assert_has(&memo[1], json!({"unchanged": ["body", "blob"]}));
    assert_has(
        &memo[3],
        json!({"change_op": "D", "unknown_before": ["seen", "title", "body", "blob"], "after_image": null}),
    );
    assert_eq!(reader("containers", &files(&server.path("out"), "public.knock."), "").await.len(), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and the Python readers"]
async fn names_are_legal_and_the_newest_schema_reads_every_older_file() {
    let (postgres, server) = tokio::join!(Postgres::start(), Server::start());
    let (source, client) = (postgres.client("postgres").await, server.client().await);
    let columns =
        r#"id int PRIMARY KEY, "2nd.try" text, "fee$x" int, "fee#x" int, mood text DEFAULT 'calm', old int, gone int"#;
    source.run(&format!(r#"CREATE TABLE "Stock.Take" ({columns})"#)).await;
    listen(&client, "l", "FileWriter", "path=out/*.avro,format=avro", "").await;
    capture(&client, &postgres, &["l"]).await;
    for change in [
        r#"INSERT INTO "Stock.Take" VALUES (1, 'a', 2, 3, NULL, 4, 5)"#,
        r#"ALTER TABLE "Stock.Take" RENAME old TO new; INSERT INTO "Stock.Take" (id) VALUES (2)"#,
        r#"ALTER TABLE "Stock.Take" DROP gone, ADD added date, ALTER new TYPE bigint; INSERT INTO "Stock.Take" (id) VALUES (3)"#,
    ] {
        source.run(change).await;
        flush(&client, "l").await;
    }
    let events = reader("containers_as_last", &files(&server.path("out"), ""), "").await;
    let first = json!({"id": 1, "_u0032nd_u002Etry": "a", "fee_u0024x": 2, "fee_u0023x": 3, "mood": null, "new": 4, "added": null});
    assert_eq!((ids(&events[..3]), &events[0]["after_image"]), (vec![1, 2, 3], &first));
}

#[tokio::test]
#[ignore = "needs the Python readers"]
async fn containers_stay_readable_through_crashes_and_deletion() {
    let (mut server, client) = serve(Server::stopped(), "FileWriter", "path=out/*.avro,format=avro", "").await;
    let out = server.path("out");
    insert(&client, [0]).await;
    flush(&client, "l").await;
    std::fs::remove_file(&files(&out, ".avro.part")[0]).unwrap();
    for round in 0..3 {
        let earlier = files(&out, "").len();
        insert(&server.client().await, round * 4000 + 1..=(round + 1) * 4000).await;
        eventually("another file", async || files(&out, "").len() > earlier).await;
        server.crash_and_restart().await;
    }
    flush(&server.client().await, "l").await;
    server.stop().await;
    assert!(files(&out, ".part").is_empty());
    assert!(ids(&reader("containers", &files(&out, ""), "").await).into_iter().eq(1..=12_000));
}
