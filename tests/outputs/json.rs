use serde_json::json;

use super::{assert_has, capture, flush, listen, postgres_with_every_type, read_lines};
use crate::support::Server;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_type_has_its_exact_form_whether_streamed_or_copied() {
    let (postgres, server) = tokio::join!(postgres_with_every_type(), Server::start());
    let client = server.client().await;
    listen(&client, "streamed", "FileWriter", "path=streamed/*", "").await;
    capture(&client, &postgres, &["streamed"]).await;
    postgres.psql("postgres", concat!(include_str!("changes.sql"), include_str!("odd_values.sql"))).await.success();
    flush(&client, "streamed").await;

    let events = read_lines(&[server.path("streamed/public.kinds")]);
    let rows: Vec<_> = events.iter().map(|event| &event["after_image"]).collect();
    assert_has(
        &events[0],
        json!({"object_name": "public.kinds", "change_op": "I", "key": {"id": 1}, "before_image": null}),
    );
    assert_has(
        rows[0],
        json!({
            "flag": true, "big": 9007199254740993u64, "object": 4000000000u32, "double": 0.1, "price": "19.99",
            "words": "a \"b\"\n\\ größe 倉庫", "doc": {"a": [1, 2.5]}, "docb": {"q": 8123456789012345677u64}, "blob": "AP9cJw==",
            "day": "2025-03-09", "zoned": "10:11:12.5+02:00", "moment": "2025-03-09T06:00:00.1", "instant": "2025-03-09T06:00:00.1Z",
            "span": "1 year 2 mons 3 days 04:05:06.78", "counted": 7, "couple": "(1,x)",
        }),
    );
    assert_has(
        rows[0],
        json!({
            "numbers": [1, null, 3], "texts": ["a", "b,c", null, "NULL"], "docs": [{"a": 1}], "blobs": ["Af8="],
            "instants": ["2025-03-09T06:00:00.1Z"], "feelings": ["calm", "wild"],
        }),
    );
    assert_has(rows[2], json!({"double": -1e20, "free": "-0.000100", "words": "", "blob": "", "numbers": []}));
    assert_has(rows[3], json!({"single": "NaN", "double": "-Infinity", "moment": "infinity"}));
    assert_has(rows[4], json!({"day": "-0043-03-15", "moment": "+12345-01-02T03:04:05"}));
    assert_has(
        rows[5],
        json!({"price": "NaN", "free": "9".repeat(200), "texts": [["p", null], ["NULL", "r,s"]], "numbers": [5, 6]}),
    );

    let memo = read_lines(&[server.path("streamed/public.memo")]);
    assert_has(&memo[1], json!({"after_image": {"id": 1, "seen": 1, "title": "first"}, "unchanged": ["body", "blob"]}));
    assert_has(&memo[2], json!({"change_op": "U", "key": {"id": 7}, "before_image": {"id": 1}}));
    assert_has(&memo[3], json!({"change_op": "D", "key": {"id": 7}, "before_image": {"id": 7}, "after_image": null}));
    assert_has(&read_lines(&[server.path("streamed/public.knock")])[0], json!({"key": null}));
    assert_has(&read_lines(&[server.path("streamed/public.berth")])[4], json!({"change_op": "T", "key": null}));

    listen(&client, "copied", "FileWriter", "path=copied/*", "").await;
    client.run("ALTER SOURCE shop SET ASYNCEVENTLISTENER (copied)").await;
    flush(&client, "copied").await;
    let copied = read_lines(&[server.path("copied/public.kinds")]);
    assert_eq!(copied.iter().map(|event| &event["after_image"]).collect::<Vec<_>>(), rows);
}
