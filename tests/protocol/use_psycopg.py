"""What applications ask of psycopg 3."""

import sys
from datetime import date, datetime, time, timezone
from decimal import Decimal
from uuid import uuid4

import psycopg
from psycopg.types.json import Jsonb

with psycopg.connect(sys.argv[1]) as connection:
    connection.execute(
        "CREATE TABLE t (id int PRIMARY KEY, name text, total numeric, ratio float8, paid bool, photo bytea,"
        " born date, opens time, wall timestamp, instant timestamptz, token uuid, extra jsonb)"
    )
    connection.execute("CALL SYS.START_ASYNC_EVENT_LISTENER(%s)", ["audit"])
    wall = datetime(2027, 1, 2, 10, 0, 0, 1)
    values = ("Zoë 'x'", Decimal("-10000.0010"), 0.1, True, b"\x00\xff", date(1999, 12, 31), time(23, 59, 59, 5))
    values += (wall, wall.replace(tzinfo=timezone.utc), uuid4())
    for key, mark in enumerate(["%s", "%t", "%b"]):
        connection.execute(f"INSERT INTO t VALUES ({', '.join([mark] * 12)})", (key, *values, Jsonb({"a": [1]})))
        for binary in [False, True]:
            rows = connection.execute(f"SELECT * FROM t WHERE id = ANY({mark})", [[key, 70_000]], binary=binary)
            assert rows.fetchall() == [(key, *values, {"a": [1]})]
    connection.commit()

    # The driver opens a transaction by itself, nests blocks as savepoints, and deallocates after a rollback.
    with connection.transaction():
        connection.cursor().executemany("INSERT INTO t (id) VALUES (%s)", [[key] for key in range(10, 40)])
        try:
            with connection.transaction():
                connection.execute("DELETE FROM t WHERE id >= %s", [10], prepare=True)
                connection.execute("INSERT INTO t (id) VALUES (%s)", [1])
            raise AssertionError("a duplicate was accepted")
        except psycopg.errors.UniqueViolation:
            pass
    connection.execute("DELETE FROM t", prepare=True)
    connection.rollback()
    connection.prepared_max = 1
    for limit in range(4):
        assert len(connection.execute(f"SELECT id FROM t LIMIT {limit}", prepare=True).fetchall()) == limit

    with connection.cursor().copy("COPY t (id, name) FROM STDIN") as copy:
        copy.write_row((50, "tab\there"))
    with connection.pipeline():
        named = connection.execute("SELECT name FROM t WHERE id = %s", [50])
        counted = connection.execute("SELECT count(*) FROM t")
    assert (named.fetchone(), counted.fetchone()) == (("tab\there",), (34,))
    assert connection.execute("SELECT state FROM sys.queues WHERE listener = %s", ["audit"]).fetchone() == ("running",)

print("done")
