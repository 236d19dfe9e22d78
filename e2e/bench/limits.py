"""Very many rows, tables and columns, and a very large value."""

import statistics
import time
from collections.abc import Iterator

from harness import IcebergLake, Pipeline, Source, Worker, assert_mirrors

from .measure import Cost, Line
from .rig import Rig
from .tables import NARROW, Table
from .throughput import BACKLOG_CHANGES, initial_copy

ROW_COUNTS = (5_000_000, 50_000_000)
TABLES = 1000
COLUMNS = Table("columns", {f"c{n} int": f"(g * {n + 1} % 1000)::int" for n in range(999)}, update="c0 = c0 + 1")


def catch_up(worker: Worker) -> Cost:
    started, position = time.perf_counter(), worker.source.mark()
    while not worker.has_synced(position):
        assert worker.running, worker.log[-4000:]
        time.sleep(0.005)
    return Cost(time.perf_counter() - started, worker.peak_memory())


def until_acknowledged(worker: Worker, statement: str) -> float:
    """Asks the slot, since polling the status of many tables would be most of the worker's work."""
    source = worker.source
    source.execute(f"{statement}; set local synchronous_commit = on")
    started, position = time.perf_counter(), source.value("select pg_current_wal_flush_lsn()::text")
    while source.slot(f"confirmed_flush_lsn < '{position}'"):
        assert worker.running, worker.log[-4000:]
        time.sleep(0.002)
    return time.perf_counter() - started


def restart(pipeline: Pipeline, statement: str) -> Cost:
    """From an empty disk until the statement is in the lake."""
    pipeline.lose_disk()
    pipeline.source.execute(statement)
    worker = pipeline.start()
    cost = catch_up(worker)
    worker.stop()
    return cost


def many_rows(rig: Rig) -> Iterator[Line]:
    """The backlog meets a worker that has its index, and is frozen while the source is written."""
    changes = rig.scaled(BACKLOG_CHANGES) // 4
    inserts, restarts, backlogs = list[Cost](), list[Cost](), list[Cost]()
    small, large = map(rig.scaled, ROW_COUNTS)
    rig.server.configure(wal_sender_timeout="0")
    for rows in (small, large):
        with Source(rig.server) as source:
            NARROW.create(source, rows)
            with rig.job(source, NARROW.name) as job:
                job.run()
                job.pipeline.configure(commitInterval="1s")
                insert, update = (
                    "insert into narrow select max(id) + 1 from narrow",
                    "update narrow set balance = balance + 1 where id = 1",
                )
                for statement, medians in (insert, inserts), (update, restarts):
                    medians.append(Cost.of_repeats([restart(job.pipeline, statement) for _ in range(rig.repeats)]))
                source.execute(update)
                worker = job.pipeline.start()
                try:
                    catch_up(worker)
                    costs = []
                    for _ in range(rig.repeats):
                        worker.freeze()
                        NARROW.change(source, changes, 100_000)
                        worker.thaw()
                        costs.append(catch_up(worker))
                    backlogs.append(Cost.of_repeats(costs))
                finally:
                    worker.kill()
                job.check()
    for change, costs in ("insert", inserts), ("update", restarts):
        work = f"Restart with an empty disk, until the first {change} is committed, at {large:,} rows"
        yield Line(work, costs[1], f"{small:,} rows", costs[0])
    yield Line(f"{changes:,} changes to {large:,} rows", backlogs[1], f"{small:,} rows", backlogs[0])


def many_tables(rig: Rig) -> Iterator[Line]:
    """The same at any scale."""
    rounds = []
    for count in (1, TABLES):
        with Source(rig.server) as source:
            for n in range(count):
                source.execute(f"create table t{n} (id int primary key, v int); insert into t{n} values (1, 0)")
            lake = IcebergLake(source.name, rig.s3) if rig.s3 else IcebergLake(rig.folder / source.name)
            worker = Pipeline(source, lake, rig.folder).configure(commitInterval="1ms").start()
            try:
                copied = catch_up(worker)
                times = [until_acknowledged(worker, "update t0 set v = v + 1") for _ in range(30)]
                rounds.append(Cost(statistics.median(times), worker.peak_memory()))
            finally:
                worker.kill()
            if len(lake.tables()) != count or lake.rows("public.t0") != [{"id": 1, "v": 30}]:
                raise RuntimeError("the lake lacks a table or an update")
    work = f"One update among {TABLES:,} tables, which were copied in {copied.seconds:.1f} s"
    yield Line(work, rounds[1], "one table", rounds[0])


def many_columns(rig: Rig) -> Iterator[Line]:
    rows = rig.scaled(50_000)
    source = rig.source_with(COLUMNS, rows)
    ours, binary = rig.side_by_side(
        lambda: initial_copy(rig, source, COLUMNS),
        lambda: rig.client(source, "psql", "-Xc", f"copy {COLUMNS.name} to stdout (format binary)"),
    )
    yield Line(f"Copy of {rows:,} rows of 1,000 columns", ours, "COPY binary to /dev/null", binary)


def large_value(rig: Rig) -> Iterator[Line]:
    """The update leaves the value out, so it is read back from the lake."""
    with Source(rig.server) as source:
        source.execute("create table t (id int primary key, n int, body text)")
        source.execute("alter table t alter body set storage external")
        with rig.job(source, "t") as job:
            job.copy_and_save()
            body = f"select string_agg(md5(g::text), '') from generate_series(1, {rig.scaled(100_000_000 // 32)}) g"
            source.execute(f"insert into t values (1, 0, ({body}))")
            source.execute("update t set n = 1")
            ours, receiver = rig.side_by_side(job.drain, job.pg_recvlogical)
            assert_mirrors(source, job.lake)
            size = source.value("select length(body) from t")
    yield Line(f"Insert and update of a {size / 1e6:.0f} MB value", ours, "pg_recvlogical to /dev/null", receiver)
