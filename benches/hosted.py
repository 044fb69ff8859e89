"""Writes to hosted tables, against the same writes sent straight to PostgreSQL."""

import re
import signal
from functools import partial
from pathlib import Path

from report import Plan, expect, number, row
from services import PG_BINDIR, Aftercommit, Postgres, run, timed
from workloads import fill, items

TABLE = "CREATE TABLE counters (id int PRIMARY KEY, n int, note text)"
KEYS = 100_000
LOADS = {"1 client": (1, 1), "32 clients": (32, 1), "4 pipelines of 50": (4, 50), "32 pipelines of 50": (32, 50)}


def upsert_script(directory: Path, pipeline: int) -> Path:
    """Each client has keys of its own, so that pipelines cannot deadlock."""
    upsert = (
        f"\\set id random(1, {KEYS // 32}) * 32 + :client_id\n"
        "INSERT INTO counters VALUES (:id, 1, 'a note of ordinary length') "
        "ON CONFLICT (id) DO UPDATE SET n = counters.n + 1;\n"
    )
    script = directory / "upsert.sql"
    script.write_text(upsert if pipeline == 1 else f"\\startpipeline\n{upsert * pipeline}\\endpipeline\n")
    return script


def upserts(server: Aftercommit | Postgres, clients: int, pipeline: int, seconds: int) -> tuple[float, int]:
    """Thousands a second, and how many were acknowledged."""
    script = upsert_script(server.directory, pipeline)
    output = run(
        [PG_BINDIR / "pgbench", "-n", "-Mprepared", f"-c{clients}", f"-T{seconds}", f"-f{script}", server.url()]
    )
    rate, count = (re.findall(pattern, output)[0] for pattern in (r"tps = ([\d.]+)", r"actually processed: (\d+)"))
    expect("sum of the counters", server.sql("SELECT sum(n) FROM counters"), str(int(count) * pipeline))
    return float(rate) * pipeline / 1000, int(count) * pipeline


def count_lines(path: Path) -> int:
    return int(run(["wc", "-l", path]).split()[0])


def writes(plan: Plan) -> None:
    """Durable upserts and COPY, with a FileWriter running."""
    seconds, rows = max(1, plan.size(5)), plan.size(1_000_000)
    with Postgres() as postgres:

        def straight(clients: int, pipeline: int) -> float:
            postgres.sql(f"DROP TABLE IF EXISTS counters; {TABLE}; CHECKPOINT")
            return upserts(postgres, clients, pipeline, seconds)[0]

        def through(clients: int, pipeline: int) -> float:
            with Aftercommit() as server:
                server.listen("out", "FileWriter", "path=out.jsonl")
                server.sql(f"{TABLE} ASYNCEVENTLISTENER (out)")
                rate, count = upserts(server, clients, pipeline, seconds)
                server.flush("out")
                expect("number of events", count_lines(server.directory / "out.jsonl"), count)
            return rate

        for name, load in LOADS.items():
            if plan.wants(name.replace(" ", "-")):
                plan.race(f"Durable upserts, {name}", "k/s", partial(through, *load), partial(straight, *load))
        if not plan.wants("copy"):
            return

        data = postgres.directory / "items.tsv"
        postgres.sql(f"{items()} {fill(1, rows)} COPY items TO '{data}'")
        load_rows = f"\\copy items FROM '{data}'\n"

        def copy_straight() -> float:
            postgres.sql("TRUNCATE items; CHECKPOINT")
            return rows / timed(lambda: postgres.sql(load_rows)) / 1000

        def copy_through() -> float:
            with Aftercommit() as server:
                server.listen("out", "FileWriter", "path=out.jsonl")
                server.sql(f"{items().rstrip(';')} ASYNCEVENTLISTENER (out)")
                seconds = timed(lambda: server.sql(load_rows))
                server.flush("out")
                expect("number of events", count_lines(server.directory / "out.jsonl"), rows)
            return rows / seconds / 1000

        plan.race("`COPY` into a hosted table", "k/s", copy_through, copy_straight)


def queue_up(server: Aftercommit, megabytes: int) -> int:
    """Gives the listener `out` a backlog from a small table, and returns its number of events."""
    server.sql("CREATE TABLE pages (id int PRIMARY KEY, n int, body text) ASYNCEVENTLISTENER (out)")
    # An update carries the old row and the new, so a round over these takes about a megabyte.
    server.sql("INSERT INTO pages VALUES " + ", ".join(f"({n}, 0, '{'x' * 480}')" for n in range(1000)))
    server.sql("UPDATE pages SET n = n + 1;" * megabytes)
    return (megabytes + 1) * 1000


def overflow(plan: Plan) -> None:
    """A backlog far beyond MAXQUEUEMEMORY 16, at two sizes: memory, restart and drain."""
    for megabytes in (plan.size(205), plan.size(2050)):
        with Aftercommit() as server:
            server.listen("out", "FileWriter", "path=out.jsonl", "MAXQUEUEMEMORY 16")
            events = queue_up(server, megabytes)
            memory = server.memory_mb()
            server.stop(signal.SIGKILL)
            restart = timed(server.start)
            start = partial(server.sql, "CALL SYS.START_ASYNC_EVENT_LISTENER('out')")
            drain = timed(start, partial(server.flush, "out"))
            with (server.directory / "out.jsonl").open("rb") as lines:
                sequences = [int(line[len('{"sequence":') : line.index(b",")]) for line in lines]
            expect("order of events", sequences == list(range(1, events + 1)), True)
            figures = f"{max(memory, server.memory_mb()):.0f} MB at most, restart after `kill -9` in {restart:.2f} s"
            row(f"A backlog of {megabytes:,} MB", f"{figures}, drained at {number(events / drain / 1000)} k/s")
