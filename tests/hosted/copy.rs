//! `COPY` in both directions.

use futures::TryStreamExt;

use super::copy_in;
use crate::support::*;

const TABLE: &str = "CREATE TABLE c (id int PRIMARY KEY, note text, more text DEFAULT 'default')";

async fn copy_out(client: &Client, sql: &str) -> Vec<u8> {
    client.copy_out(sql).await.unwrap().try_collect::<Vec<_>>().await.unwrap().concat()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn awkward_values_go_out_as_from_postgresql_and_come_back_the_same() {
    let (server, postgres) = tokio::join!(Server::start(), Postgres::start());
    let (ours, theirs) = (server.client().await, postgres.client("postgres").await);
    let rows = r#"INSERT INTO c VALUES (1, NULL, ''), (2, '\N', E'a\tb\nc\rd\\'), (3, 'say "hi", ''you''', 'é;|'),
                  (4, ' ', NULL), (5, E'\b\f\x0b', E'\\.\n\\.\n')"#;
    for client in [&ours, &theirs] {
        client.run(&format!("{TABLE}; {rows}")).await;
    }
    let expected = theirs.rows("SELECT * FROM c ORDER BY id").await;
    for options in
        ["", "(DELIMITER '|', NULL 'none')", "CSV HEADER", r"(FORMAT csv, QUOTE '''', ESCAPE '\', DELIMITER ';')"]
    {
        let sql = format!("COPY (SELECT * FROM c ORDER BY id) TO STDOUT {options}");
        let data = copy_out(&ours, &sql).await;
        assert_eq!(String::from_utf8_lossy(&data), String::from_utf8_lossy(&copy_out(&theirs, &sql).await));
        ours.run("TRUNCATE c").await;
        assert_eq!(copy_in(&ours, &format!("COPY c FROM STDIN {options}"), &data, 1).await, Ok(5));
        assert_eq!(ours.rows("SELECT * FROM c").await, expected, "{options}");
    }
}

#[tokio::test]
async fn files_as_people_save_them_load_alike() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run(TABLE).await;
    let csv = "COPY c (id, note) FROM STDIN CSV";
    for (sql, data) in [
        (csv, "1,é\n2,b\n"),
        (csv, "\u{feff}1,é\r\n2,\"b\"\r\n"),
        (csv, " 1 ,é\n2,b"),
        (csv, "1,é\n  \n2,b\n\n\r\n"),
        ("COPY c (id, note) FROM STDIN CSV HEADER", "ID, Note\n1,é\n2,b\n"),
        ("COPY c (id, note) FROM STDIN CSV HEADER", "note,remark,\n1,é\n2,b\n"),
        (csv, "1,é\n2,b\n\\.\nignored"),
        ("COPY c (id, note) FROM STDIN (FORMAT CSV, HEADER MATCH)", "\u{feff}id,note\r\n1,é\r\n2,b\r\n"),
        ("COPY c (id, note) FROM STDIN", "1\t\\303\\xa9\r\n2\tb\r\n"),
    ] {
        assert_eq!(copy_in(&client, sql, data.as_bytes(), 3).await, Ok(2), "{data:?}");
        assert_eq!(client.rows("DELETE FROM c RETURNING *").await, ["1|é|default", "2|b|default"], "{data:?}");
    }
}

#[tokio::test]
async fn a_bad_line_is_named_with_its_cause_and_nothing_is_loaded() {
    let server = Server::start().await;
    let client = server.client().await;
    client.run(TABLE).await;
    let cases: [(&[u8], &str, &str); 9] = [
        (b"2", "22P04", "missing data for column \"note\""),
        (b"2,a,b", "22P04", "extra data"),
        (b"2,\"a", "22P04", "unterminated"),
        (b"2,a\r3,b\r", "22P04", "carriage return"),
        (b"x,a", "22P02", "integer"),
        (b"2,caf\xe9", "22021", "0xe9"),
        (b"2,a\0", "22021", "0x00"),
        (b"1,a", "23505", "c_pkey"),
        (b",a", "23502", "\"id\""),
    ];
    for (line, code, cause) in cases {
        let failure =
            copy_in(&client, "COPY c (id, note) FROM STDIN CSV", &[b"1,a\n", line].concat(), 100).await.unwrap_err();
        assert!(
            failure.code == code && failure.message.contains("line 2") && failure.message.contains(cause),
            "{failure:?}"
        );
    }
    for (options, data, hint) in [
        ("CSV HEADER", "id,More,note\n1,a,b\n", "(id, more, note)"),
        ("CSV", "1;2,5;b\n", "DELIMITER ';'"),
        ("CSV", "1\ta\tb\n", "DELIMITER E'\\t'"),
        ("", "1,a,b\n", "FORMAT csv"),
    ] {
        let failure =
            copy_in(&client, &format!("COPY c FROM STDIN {options}"), data.as_bytes(), 100).await.unwrap_err();
        assert!(failure.code == "22P04" && failure.hint.contains(hint), "{failure:?}");
    }
    assert_eq!(client.value("SELECT count(*) FROM c").await, "0");
    for refused in
        ["COPY c FROM '/some/file'", "COPY c TO STDOUT (FORMAT binary)", "COPY c FROM STDIN (ENCODING 'latin1')"]
    {
        assert_eq!(client.sqlstate(refused).await, "0A000", "{refused}");
    }
}
