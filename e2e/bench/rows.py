"""The rows of the benchmark. Sizes are those of `--scale 1`."""

import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import yaml

from harness import ROOT, DuckLake, IcebergLake, Pipeline, Source, assert_mirrors

from .measure import Cost
from .rig import Kind, Rig
from .tables import NARROW, ORDERS, WIDE, Table

TABLE_ROWS = 10_000_000
BACKLOG_CHANGES = 2_000_000
LARGE_TRANSACTION_ROWS = 5_000_000


class Line(NamedTuple):
    work: str
    cost: Cost
    beside: str
    yardstick: Cost


def initial_copy(
    rig: Rig, source: Source, table: Table, transform: str | None = None, kind: Kind = IcebergLake
) -> Cost:
    with rig.job(source, table.name, transform, kind) as job:
        cost = job.run()
        job.check()
    return cost


def copy(table: Table, rig: Rig) -> Iterator[Line]:
    source = rig.source_with(table, rig.scaled(TABLE_ROWS))
    work = f"Copy of {source.value(f'select count(*) from {table.name}'):,} {table.name} rows"
    with rig.job(source, table.name) as job:
        ours, binary, duckdb = rig.side_by_side(
            lambda: initial_copy(rig, source, table),
            lambda: rig.client(source, "psql", "-Xc", f"copy {table.name} to stdout (format binary)"),
            job.duckdb_copy,
        )
    yield Line(work, ours, "COPY binary to /dev/null", binary)
    yield Line(work, ours, "DuckDB to Parquet", duckdb)


def backlog(table: Table, per_transaction: int, rig: Rig) -> Iterator[Line]:
    source, changes = rig.source_with(table, rig.scaled(TABLE_ROWS)), rig.scaled(BACKLOG_CHANGES)
    work = f"Backlog of {changes:,} {table.name} changes, {min(per_transaction, changes):,} a transaction"
    with rig.job(source, table.name) as job:
        job.copy_and_save()
        table.change(source, changes, per_transaction)
        ours, receiver, server = rig.side_by_side(job.drain, job.pg_recvlogical, job.server_alone)
        job.check()
    yield Line(work, ours, "pg_recvlogical to /dev/null", receiver)
    yield Line(work, ours, "the server's decoding alone", server)


def transform(rig: Rig) -> Iterator[Line]:
    sql = yaml.safe_load((ROOT / "examples/orders-to-iceberg.yaml").read_text())["spec"]["tables"][0]["transform"]
    rows, changes = rig.scaled(TABLE_ROWS), rig.scaled(BACKLOG_CHANGES)
    source = rig.source_with(ORDERS, rows)
    shaped, plain = rig.side_by_side(*(partial(initial_copy, rig, source, ORDERS, each) for each in (sql, None)))
    yield Line(f"Copy of {rows:,} orders, transformed", shaped, "no transform", plain)

    with rig.job(source, ORDERS.name, sql) as shaping, rig.job(source, ORDERS.name) as mirroring:
        shaping.copy_and_save()
        mirroring.copy_and_save()
        ORDERS.change(source, changes, 100_000)
        shaped, plain = rig.side_by_side(shaping.drain, mirroring.drain)
        shaping.check()
        mirroring.check()
    yield Line(f"Backlog of {changes:,} order changes, transformed", shaped, "no transform", plain)


def large_transaction(rig: Rig) -> Iterator[Line]:
    rows = rig.scaled(LARGE_TRANSACTION_ROWS)
    source = Source(rig.server)
    WIDE.create(source, 0)
    with rig.job(source, WIDE.name) as job:
        job.copy_and_save()
        source.execute(WIDE.insert(1, rows))
        source.script("vacuum; checkpoint")
        ours, receiver = rig.side_by_side(lambda: job.drain("--memory-limit", "512Mi"), job.pg_recvlogical)
        job.check()
    work = f"One transaction of {rows:,} wide rows, with --memory-limit 512Mi"
    yield Line(work, ours, "pg_recvlogical to /dev/null", receiver)


def ducklake(rig: Rig) -> Iterator[Line]:
    """Always in a folder, where the SQLite catalog is saved and restored with the files."""
    rig, rows, changes = replace(rig, s3=None), rig.scaled(TABLE_ROWS), rig.scaled(BACKLOG_CHANGES)
    source = rig.source_with(WIDE, rows)
    ours, iceberg = rig.side_by_side(
        *(partial(initial_copy, rig, source, WIDE, None, kind) for kind in (DuckLake, IcebergLake))
    )
    yield Line(f"Copy of {rows:,} wide rows to DuckLake", ours, "Iceberg", iceberg)

    with rig.job(source, WIDE.name, kind=DuckLake) as job, rig.job(source, WIDE.name) as other:
        job.copy_and_save()
        other.copy_and_save()
        WIDE.change(source, changes, 100_000)
        ours, iceberg = rig.side_by_side(job.drain, other.drain)
        job.check()
    yield Line(f"Backlog of {changes:,} wide changes to DuckLake", ours, "Iceberg", iceberg)


def freshness(rig: Rig) -> Iterator[Line]:
    """From the start of an INSERT to the end of the first DuckDB query that sees its row."""
    count, sent, delays = max(1000, rig.scaled(6000)), list[float](), list[float]()
    with Source(rig.server) as source, Source(rig.server) as catalog:
        source.execute("create table t (id int primary key, note text)")
        lake = DuckLake(source.name if rig.s3 else rig.folder / "fresh", rig.s3, catalog)

        def write() -> None:
            for id in range(count):
                sent.append(time.perf_counter())
                source.execute(f"set local synchronous_commit = on; insert into t values ({id}, md5('{id}'))")
                time.sleep(0.01)

        pipeline = Pipeline(source, lake, rig.folder).configure(commitInterval="250ms")
        worker = pipeline.start_synced()
        try:
            lake.sql("FROM lake.public.t")
            with ThreadPoolExecutor(1) as pool:
                writer = pool.submit(write)
                while len(delays) < count and worker.running and not (writer.done() and writer.exception()):
                    [(seen,)] = lake.sql("SELECT count(note) FROM lake.public.t")
                    delays += [time.perf_counter() - at for at in sent[len(delays) : seen]]
                writer.result()
            cost = Cost(statistics.quantiles(delays, n=100)[98], worker.peak_memory())
        finally:
            worker.kill()
    work = f"p99 delay of {count:,} inserts until DuckDB reads them from DuckLake, commitInterval 250ms"
    yield Line(work, cost, "the median", Cost(statistics.median(delays)))


def small_files(rig: Rig) -> Iterator[Line]:
    """The same at any scale. At about 1,000 a second, rounds fall on both sides of the inlining limit."""
    count = 10_000
    with Source(rig.server) as source:
        source.execute("create table t (id int primary key, note text)")
        lake = DuckLake(rig.folder / "trickle")
        worker = Pipeline(source, lake, rig.folder).configure(commitInterval="1s").start_synced()
        try:
            started = time.perf_counter()
            source.execute(f"""do $$ begin for id in 1..{count} loop
                insert into t values (id, md5(id::text)); commit;
                if id % 100 = 0 then perform pg_sleep(0.1); end if; end loop; end $$""")
            written = Cost(time.perf_counter() - started)
            worker.wait_synced()
            cost, files = Cost(time.perf_counter() - started, worker.peak_memory()), lake.live_files()
            assert_mirrors(source, lake)
        finally:
            worker.kill()
    work = f"{count:,} one-row transactions to DuckLake, commitInterval 1s; live data files left: {files}"
    yield Line(work, cost, "writing them", written)


ROWS: dict[str, Callable[[Rig], Iterator[Line]]] = {
    "copy-narrow": partial(copy, NARROW),
    "copy-wide": partial(copy, WIDE),
    "backlog-narrow-large": partial(backlog, NARROW, 100_000),
    "backlog-narrow-small": partial(backlog, NARROW, 4),
    "backlog-wide-large": partial(backlog, WIDE, 100_000),
    "backlog-wide-small": partial(backlog, WIDE, 4),
    "transform": transform,
    "large-transaction": large_transaction,
    "ducklake-throughput": ducklake,
    "ducklake-freshness": freshness,
    "ducklake-small-files": small_files,
}
