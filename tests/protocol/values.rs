//! Binary parameters and results, byte for byte as PostgreSQL has them.

use super::raw::*;
use crate::support::{Postgres, Server};

/// Each type's name, its number, the number of its array, and values separated by `|`.
const SAMPLES: &[(&str, u32, u32, &str)] = &[
    ("bool", 16, 1000, "t|f"),
    ("int2", 21, 1005, "0|-32768|32767"),
    ("int4", 23, 1007, "-1|-2147483648|2147483647"),
    ("int8", 20, 1016, "-9223372036854775808|9223372036854775807"),
    ("float4", 700, 1021, "0.1|-0|1e-45|3.4028235e38|Infinity|-Infinity|NaN"),
    ("float8", 701, 1022, "0.1|-0|5e-324|1.7976931348623157e308|123456789012345680|-Infinity|NaN"),
    (
        "numeric",
        1700,
        1231,
        "0|0.000|1|-1.5|10000|99990000.00|0.00001230|1e40|-1e-40|123456789.987654321|NaN|-Infinity",
    ),
    ("text", 25, 1009, "|NULL|grüße 倉庫|a \"quoted\", {back\\slash}"),
    ("varchar", 1043, 1015, "plain| spaced "),
    ("bpchar", 1042, 1014, "ab"),
    ("bytea", 17, 1001, "\\x|\\x00ff5c22"),
    ("date", 1082, 1182, "2000-01-01|1999-12-31|1969-07-20|0001-01-01|0044-03-15 BC|9999-12-31|infinity|-infinity"),
    ("time", 1083, 1183, "00:00|12:34:56.000789|24:00"),
    ("timestamp", 1114, 1115, "2027-01-02 10:00:00.5|1969-12-31 23:59:59.999999|0001-01-01 00:00 BC|infinity"),
    ("timestamptz", 1184, 1185, "2027-01-02 10:00+05:30|9999-12-31 23:59:59.999999+00|-infinity"),
    ("interval", 1186, 1187, "0 seconds|1 year 2 mons -3 days 04:05:06.7|-00:00:00.000001"),
    ("uuid", 2950, 2951, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", 114, 0, "{\"b\": 1.10,  \"a\": []}"),
    ("jsonb", 3802, 3807, "{\"b\": 1.10,  \"a\": []}"),
];

/// The only value of the only row, when the parameter and the result have these formats.
async fn value(raw: &mut Raw, sql: &str, oid: u32, parameter: &[u8], formats: (u16, u16)) -> Vec<u8> {
    let bind = bind_as("", "", &[parameter], formats.0, formats.1);
    raw.send(&[parse("", sql, &[oid]), bind, execute("", 0), sync()].concat()).await;
    let mut value = None;
    loop {
        match raw.receive().await.unwrap() {
            (b'D', row) => value = Some(row[6..].to_vec()),
            (b'E', error) => panic!("{sql} with {}: {}", parameter.escape_ascii(), error.escape_ascii()),
            (b'Z', _) => return value.unwrap(),
            _ => {}
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_type_has_postgresqls_binary_form_in_both_directions_and_in_arrays() {
    let (server, postgres) = tokio::join!(Server::start(), Postgres::start());
    let (mut ours, mut theirs) = (Raw::admin(&server).await, Raw::postgres(&postgres).await);
    for &(name, oid, array_oid, samples) in SAMPLES {
        for sample in samples.split('|') {
            let echo = format!("SELECT $1::{name}");
            let text = value(&mut theirs, &echo, oid, sample.as_bytes(), (0, 0)).await;
            let binary = value(&mut theirs, &echo, oid, sample.as_bytes(), (0, 1)).await;
            assert_eq!(value(&mut ours, &echo, oid, &text, (0, 1)).await, binary, "{name} {sample}");
            assert_eq!(value(&mut ours, &echo, oid, &binary, (1, 0)).await, text, "{name} {sample}");
            if array_oid != 0 {
                let array = value(&mut theirs, &format!("SELECT ARRAY[NULL, $1::{name}]"), oid, &text, (0, 1)).await;
                let is_member = format!("SELECT '{sample}'::{name} = ANY($1)");
                assert_eq!(value(&mut ours, &is_member, array_oid, &array, (1, 0)).await, b"t", "{name} {sample}");
            }
        }
    }
}

#[tokio::test]
async fn binary_values_that_no_column_can_hold_are_refused() {
    let server = Server::start().await;
    let mut raw = Raw::admin(&server).await;
    let cases: [(u32, &[u8], &str); 7] = [
        (23, b"\0\0", "E 22P03"),
        (1082, &(i32::MAX - 1).to_be_bytes(), "E 22008"),
        (1114, &(i64::MAX - 1).to_be_bytes(), "E 22008"),
        (1083, &(-1i64).to_be_bytes(), "E 22008"),
        (1700, b"\0\x01\0\0\0\0\0\0\x27\x10", "E 22P03"),
        (3802, b"\x02{}", "E 22P03"),
        (25, b"\xc3", "E 22021"),
    ];
    for (oid, bytes, error) in cases {
        let batch = [parse("", "SELECT $1", &[oid]), bind_as("", "", &[bytes], 1, 0), execute("", 0), sync()];
        assert_eq!(raw.exchange(&batch).await, ["1", error, "Z I"], "type {oid}");
    }
}
