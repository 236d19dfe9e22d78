"""A running worker under a steady load."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from harness import parse_lsn

from .measure import Cost, Line
from .rig import Rig
from .tables import NARROW
from .throughput import TABLE_ROWS

TRANSACTIONS_A_SECOND = 100
SECONDS = 30
# 60 updates and 10 deletes at random keys, and 30 inserts.
TRANSACTION = """update narrow set balance = balance + 1 where id = any(array({keys}, 60)));
    delete from narrow where id = any(array({keys}, 10)));
    {insert}; set local synchronous_commit = on"""


def freshness(rig: Rig) -> Iterator[Line]:
    """From a source commit until the worker reports a lake commit that has it. The first update builds the index."""
    source, count = rig.source_with(NARROW, rig.scaled(TABLE_ROWS)), TRANSACTIONS_A_SECOND * SECONDS
    top = source.value("select max(id) from narrow")
    keys = f"select 1 + floor(random() * {top})::bigint from generate_series(1"
    sent, delays = list[tuple[int, float]](), list[float]()

    def write() -> float:
        started = time.perf_counter()
        for step in range(count):
            time.sleep(max(0, started + step / TRANSACTIONS_A_SECOND - time.perf_counter()))
            first = top + 1 + step * 30
            source.execute(TRANSACTION.format(keys=keys, insert=NARROW.insert(first, first + 29)))
            sent.append((parse_lsn(source.value("select pg_current_wal_flush_lsn()::text")), time.perf_counter()))
        return time.perf_counter() - started

    with rig.job(source, NARROW.name) as job:
        job.run()
        worker = job.pipeline.configure(commitInterval="1s").start_synced()
        try:
            idle = worker.peak_memory()
            with ThreadPoolExecutor(1) as pool:
                writer = pool.submit(write)
                while len(delays) < count and worker.running and not (writer.done() and writer.exception()):
                    synced, now = parse_lsn(worker.status()["syncedLsn"]), time.perf_counter()
                    delays += [now - at for position, at in sent[len(delays) :] if position <= synced]
                    time.sleep(0.02)
                rate = worker.metric("changes_total") / writer.result()
            peak = worker.peak_memory()
        finally:
            worker.kill()
        job.check()
    work = f"p99 delay at {rate:,.0f} changes a second, commitInterval 1s; {idle / 2**20:.0f} MiB while idle"
    indexed_at = sent[0][1] + delays[0]
    later = [delay for (_, at), delay in zip(sent, delays, strict=True) if at > indexed_at]
    for named, sample in (work, delays), ("The same, from the first commit on, which has built the key index", later):
        p99 = Cost(statistics.quantiles(sample, n=100)[98], peak)
        yield Line(named, p99, "the median", Cost(statistics.median(sample)))
