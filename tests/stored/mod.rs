//! The data directory that `write.sh` wrote, which this and every later build must open whole.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn events(server: &Server, file: &str) -> Vec<Value> {
    fs::read_to_string(server.path(file)).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn a_data_directory_of_format_version_1_opens_whole() {
    let server = Server::stopped();
    let mut copy = Command::new("cp");
    copy.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored"));
    copy.args(["-R", "data", "listeners"]).arg(server.path(""));
    run(copy, "").await.success();
    let output = server.path("picky.json");
    let server = server.with_env("PICKY_OUTPUT", output.to_str().unwrap()).started().await;
    let admin = server.client().await;

    let stores = admin.value("SELECT maxlogsize, dir_path_size FROM sys.sysdiskstores WHERE name = 'spill'").await;
    assert_eq!(stores, "2|spill(50)");
    let listeners = "SELECT id, listener_class, disk_store_name, max_queue_memory FROM sys.asynceventlisteners";
    assert_eq!(
        admin.rows(listeners).await,
        ["AUDIT|FileWriter|SPILL|0", "LATE|FileWriter|NULL|100", "LEDGER|FileWriter|NULL|100", "PICKY|picky|NULL|100"]
    );
    assert_eq!(admin.value("SELECT id FROM sys.members").await, "STORED");
    let watcher = Client::connect(&server.url_as("watcher", "watcher-password")).await;
    assert_eq!(watcher.sqlstate("SELECT * FROM notes").await, "42501");

    let clerk = Client::connect(&server.url_as("clerk", "clerk-password")).await;
    assert_eq!(clerk.rows("SELECT * FROM notes ORDER BY id").await, ["1|good", "2|mended"]);
    let orders = clerk.rows("SELECT * FROM shop.orders ORDER BY id").await;
    assert_eq!(orders, [format!("1|49.50|{}|NULL", "0".repeat(2000)), "2|1.25|NULL|t".into()]);

    let queues = "SELECT listener, state, queued, disk_bytes > 150000, delivered, parked FROM sys.queues ORDER BY 1";
    assert_eq!(
        admin.rows(queues).await,
        ["AUDIT|stopped|42|t|0|0", "LATE|stopped|0|f|0|0", "LEDGER|stopped|1|f|6|0", "PICKY|running|0|f|1|2"]
    );
    let parked = admin.rows("SELECT sequence, error FROM sys.failed_events ORDER BY sequence").await;
    assert!(parked[0].starts_with("2|") && parked[0].contains("that is bad"), "{parked:?}");
    assert_eq!(parked[1], "3|waits behind parked event 2");

    // While LEDGER is the only FileWriter that has run.
    check_sources(&server, &admin).await;

    assert_eq!(clerk.value("INSERT INTO shop.orders (note) VALUES ('new') RETURNING id, total").await, "3|9.50");
    assert_eq!(clerk.sqlstate("UPDATE shop.orders SET total = 0").await, "23514");
    admin.run("CALL SYS.START_ASYNC_EVENT_LISTENER('audit'); CALL SYS.REPLAY_FAILED_EVENTS('picky')").await;
    for listener in ["audit", "picky"] {
        admin.run(&format!("CALL SYS.WAIT_FOR_SENDER_QUEUE_FLUSH('{listener}', true, 100)")).await;
    }
    let gist = |event: &Value| json!([event["sequence"], event["alias"], event["namespace"], event["after_image"]]);
    let images = (9..50).map(|whole| (1, format!("{whole}.50"))).chain([(2, "1.25".into()), (3, "9.50".into())]);
    let sale = |(sequence, (id, amount))| json!([sequence, "sales", "north", {"id": id, "amount": amount}]);
    assert_eq!(
        Value::from_iter(events(&server, "audit.json").iter().map(gist)),
        Value::from_iter((1..).zip(images).map(sale))
    );
    assert_eq!(
        Value::from_iter(events(&server, "picky.json").iter().map(gist)),
        json!([[4, null, null, {"id": 2, "note": "bad"}], [5, null, null, {"id": 2, "note": "mended"}]])
    );
    assert!(admin.rows("SELECT subject, kind FROM sys.alerts").await[0].ends_with("PICKY|parked"));
}

/// Their database is gone, and so is the variable that named it.
async fn check_sources(server: &Server, admin: &Client) {
    let sources = "SELECT name, source_type, last_error LIKE '%SHOP_URL%' FROM sys.sources";
    admin.wait_for_rows(sources, &["DEPOT|postgres|t", "DOOR|eventtable|t"]).await;
    assert!(admin.value("SHOW CREATE SOURCE depot").await.contains("EXCLUDECOLUMNS 'cost'"));
    assert!(admin.value("SHOW CREATE SOURCE door").await.contains("POLLPERIOD 50"));
    let tables = admin.rows("SELECT source, table_name, copy_for FROM sys.source_tables").await;
    assert_eq!(tables, ["DEPOT|public.stock|LATE", "DOOR|public.visits|NULL"]);

    // Only a start that reads the FileWriter's position can fail on damage to it.
    let directories = fs::read_dir(server.path("data/listeners")).unwrap();
    let position = directories.map(|entry| entry.unwrap().path().join("position")).find(|path| path.exists()).unwrap();
    let (whole, start) = (fs::read(&position).unwrap(), "CALL SYS.START_ASYNC_EVENT_LISTENER('ledger')");
    fs::write(&position, &whole[..whole.len() - 1]).unwrap();
    assert!(admin.error(start).await.message.contains("position"));
    fs::write(&position, whole).unwrap();
    admin.run(start).await;
    admin.wait_for_rows("SELECT delivered FROM sys.queues WHERE listener = 'ledger'", &["7"]).await;
    let gist = |event: &Value| json!([event["sequence"], event["change_op"], event["key"]]);
    assert_eq!(Value::from_iter(events(server, "ledger.json").iter().map(gist)), json!([[7, "D", {"item": "bolt"}]]));
}
