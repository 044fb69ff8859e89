//! Keys and values come through exactly.

use serde_json::json;

use super::*;

on_both!(a_key_of_any_text_and_type_finds_its_row_and_deletes_it_by_the_same_key);

async fn a_key_of_any_text_and_type_finds_its_row_and_deletes_it_by_the_same_key(shop: Shop) {
    let columns = shop.either(
        r#""Na me" varchar(20), raw bytea, at timestamptz, amount decimal(6, 2), ratio real"#,
        "`Na me` varchar(20) CHARACTER SET latin1, raw varbinary(9), at timestamp(6), amount decimal(6, 2), ratio float",
    );
    let key = shop.either(r#""Na me""#, "`Na me`");
    shop.rows(&format!("CREATE TABLE odd ({columns}, PRIMARY KEY (at, {key}, raw, amount, ratio))")).await;
    shop.watch("odd").await;
    let server = shop.polled("", "").await;
    let (zone, name, raw) = match shop {
        Shop::Postgres(..) => ("SET TIME ZONE 2; SET DateStyle = 'SQL, DMY'", r#"'é;a=''b\:"{,'"#, r"'\x00ff5c'"),
        Shop::MariaDb(_) => ("SET time_zone = '+02:00'", r#"'é;a=''b\\:"{,'"#, "X'00ff5c'"),
    };
    shop.rows(&format!("{zone}; INSERT INTO odd VALUES ({name}, {raw}, '2027-01-02 12:00:00.25', 1.5, 0.1)")).await;
    events(&server).await;
    shop.rows(&format!("{zone}; DELETE FROM odd")).await;
    let key = json!({"Na me": r#"é;a='b\:"{,"#, "raw": "AP9c", "at": "2027-01-02T10:00:00.25Z", "amount": "1.50", "ratio": 0.1});
    let seen: Vec<_> = events(&server).await.iter().map(|event| json!([event["change_op"], event["key"]])).collect();
    assert_eq!(seen, [json!(["I", key]), json!(["D", key])]);
}

#[tokio::test]
#[ignore = "needs MariaDB and PostgreSQL"]
async fn mariadb_s_values_reach_postgres_unchanged_and_a_zero_date_fails_its_event() {
    let (shop, postgres, server) = tokio::join!(Shop::mariadb(), Postgres::start(), Server::start());
    shop.rows(
        "CREATE TABLE kinds (id varchar(5) PRIMARY KEY, flag boolean, padded int(6) zerofill, big bigint unsigned,
             exact decimal(40, 20), f float, d double, bits bit(5), words text, e enum('x', 'y'), raw blob, day date,
             at datetime(6), span time(3), y year, u uuid, nothing int)",
    )
    .await;
    shop.watch("kinds").await;
    shop.rows(
        "SET sql_mode = '';
         INSERT INTO kinds VALUES ('a', 2, 42, 18446744073709551615, 12345678901234567890.00000000000000000001, 1234567.9,
             0.1e0 + 0.2e0, b'101', '倉庫🦀', 'y', X'00ff', '2027-01-02', '2027-01-02 10:00:00', '-838:59:58.5', 2027,
             '123e4567-e89b-12d3-a456-426655440000', NULL);
         INSERT INTO kinds (id, day) VALUES ('zero', '0000-00-00')",
    )
    .await;
    let admin = server.client().await;
    let mirror =
        format!("LISTENERCLASS 'DBSynchronizer' INITPARAMS 'url={}' MANUALSTART false", postgres.url("postgres"));
    admin.run(&format!("CREATE ASYNCEVENTLISTENER audit ({mirror})")).await;
    admin.run(&shop.create_source("", "")).await;
    admin.run(FLUSH).await;
    let target = postgres.client("postgres").await;
    assert_eq!(
        target.value("SELECT * FROM test.kinds").await,
        "a|2|42|18446744073709551615|12345678901234567890.00000000000000000001|1.2345679e+06|0.30000000000000004|00101|\
         倉庫🦀|y|\\x00ff|2027-01-02|2027-01-02 10:00:00|-838:59:58.5|2027|123e4567-e89b-12d3-a456-426655440000|NULL"
    );
    let failed = shop.rows("SELECT event_comment FROM aftercommit_events").await;
    assert_eq!(failed, ["column `day` holds a zero or impossible date"]);

    // MariaDB finds the row under its old key too, which PostgreSQL would not.
    shop.rows("UPDATE kinds SET id = 'A' WHERE id = 'a'").await;
    admin.run(FLUSH).await;
    assert_eq!(target.rows("SELECT id FROM test.kinds").await, ["A"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_collation_fails_a_trigger_and_a_key_is_deleted_as_its_row_spelled_it() {
    let shop = Shop::postgres().await;
    shop.rows(
        r#"CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
           CREATE TABLE odd (a text COLLATE blind, b char(3) COLLATE "POSIX", n numeric(4, 2), PRIMARY KEY (a, b, n));
           INSERT INTO odd VALUES ('a', 'b', 1); CALL aftercommit_watch('odd'); UPDATE odd SET a = 'A';
           INSERT INTO aftercommit_events (object_name, object_function, object_key)
           VALUES ('odd', 'Delete', 'x:y:1.5'), ('odd', 'Delete', 'x:long:1.555')"#,
    )
    .await;
    let server = shop.polled("", "").await;
    let seen: Vec<_> = events(&server).await.iter().map(|event| json!([event["change_op"], event["key"]])).collect();
    let change = |op, a, b, n| json!([op, {"a": a, "b": b, "n": n}]);
    let moved = [change("D", "a", "b  ", "1.00"), change("I", "A", "b  ", "1.00")];
    assert_eq!(seen, [moved, [change("D", "x", "y  ", "1.50"), change("D", "x", "long", "1.555")]].concat());
}
