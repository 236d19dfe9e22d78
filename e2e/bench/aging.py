"""Whether a table stays quick after many commits of random updates, with maintenance as it is by default."""

import argparse
import contextlib
import os
import random
import re
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from pyarrow import fs

from harness import S3, HttpProxy, IcebergLake, Pipeline, Postgres, Reply, Request, Source, Worker

from .tables import ORDERS

TABLE = ORDERS.name
SECONDS = {"µs": 1e-6, "ms": 1e-3, "s": 1}


def commit_times(worker: Worker) -> list[float]:
    found = re.findall(r"committed .*took=([\d.]+)(µs|ms|s)", worker.log)
    return [float(number) * SECONDS[unit] for number, unit in found]


def age(source: Source, worker: Worker, rows: int, commits: int, updates: int) -> None:
    """Each transaction gets a commit of its own."""
    choices = random.Random(1)
    for _ in range(commits):
        source.execute(
            f"update {TABLE} set {ORDERS.update} where id = any(%s)", choices.sample(range(1, rows), updates)
        )
        position = source.mark()
        while not worker.has_synced(position):
            assert worker.running, worker.log[-4000:]
            time.sleep(0.01)


def scan_times(lakes: list[IcebergLake]) -> list[float]:
    """Of a scan of every column. The lakes take turns, and must agree."""
    times: list[list[float]] = [[] for _ in lakes]
    for _ in range(9):
        answers = []
        for lake, taken in zip(lakes, times, strict=True):
            query = f"SELECT count(*), sum(hash(*COLUMNS(*))) FROM {lake.scan(TABLE)}"
            started = time.perf_counter()
            answers.append(lake.sql(query))
            taken.append(time.perf_counter() - started)
        if answers[0] != answers[1]:
            raise RuntimeError(f"the aged table and its fresh copy differ: {answers}")
    return [statistics.median(taken) for taken in times]


def stored_bytes(lake: IcebergLake, part: str) -> int:
    listing = lake.files.get_file_info(fs.FileSelector(f"{lake.folder(TABLE)}/{part}", recursive=True))
    return sum(entry.size for entry in listing if entry.is_file)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-aging ARGS=...", description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--commits", type=int, default=2000)
    parser.add_argument("--updates", type=int, default=500, help="rows a commit (500)")
    parser.add_argument("--deletes", default="Position", choices=["Position", "DeletionVector", "CopyOnWrite"])
    parser.add_argument("--s3", action="store_true", help="write to S3 through a proxy that counts requests")
    options = parser.parse_args()
    requests: Counter[str] = Counter()

    def count(request: Request) -> Reply:
        requests["LIST" if "list-type" in request.path else request.method] += 1
        return request.forward()

    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Postgres()).hurry()
        server.configure(max_wal_size="8GB", autovacuum="off", full_page_writes="off")
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-bench-")))
        s3 = stack.enter_context(S3()) if options.s3 else None
        aged, fresh = (IcebergLake(name, s3) if s3 else IcebergLake(folder / name) for name in ("aged", "fresh"))
        if s3:
            proxy = stack.enter_context(HttpProxy(s3.endpoint))
            proxy.rule, aged.worker_endpoint = count, proxy.url
        source = Source(server)
        ORDERS.create(source, options.rows)
        pipeline = Pipeline(source, aged, folder, "aging")
        pipeline.configure(commitInterval="20ms", destination={"iceberg": {"deletes": options.deletes}})
        worker = pipeline.start(wrapper=["env", "RUST_LOG=info,tailrace_pipeline=debug"])
        stack.callback(worker.kill)
        worker.wait_synced(3600)
        copied, copy_commits = stored_bytes(aged, "data"), len(commit_times(worker))
        requests.clear()

        age(source, worker, options.rows, options.commits, options.updates)
        memory = worker.peak_memory()
        worker.stop()
        times = commit_times(worker)[copy_commits:]
        tenth = max(1, len(times) // 10)
        early, late = (statistics.median(some) for some in (times[:tenth], times[-tenth:]))
        Pipeline(source, fresh, folder, "copy").configure(source={"start": {"mode": "SnapshotOnly"}}).run_once()
        slow, quick = scan_times([aged, fresh])
        files = Counter(bool(file.content) for file in aged.live_files(TABLE))
        logical = options.commits * options.updates * copied / options.rows
        written = stored_bytes(aged, "data") - copied
        by_method = ", ".join(f"{number / len(times):.1f} {method}" for method, number in requests.most_common())

        print(f"{len(times)} commits of {options.updates} updates on {options.rows} rows, {os.cpu_count()} cores.\n")
        print(f"| Figure | {options.deletes} |\n| --- | --- |")
        print(f"| Live files | {files[False]} data, {files[True]} delete |")
        print(
            f"| Median commit, first and last tenth | {early * 1e3:.1f} and {late * 1e3:.1f} ms, {late / early:.2f}x |"
        )
        print(f"| DuckDB scan, fresh and aged | {quick * 1e3:.0f} and {slow * 1e3:.0f} ms, {slow / quick:.2f}x |")
        print(f"| Data and delete bytes written, over those of the changed rows | {written / logical:.1f}x |")
        print(f"| Peak memory | {memory / 2**20:.0f} MiB |")
        if s3:
            print(f"| S3 requests a commit | {requests.total() / len(times):.1f}: {by_method} |")


if __name__ == "__main__":
    main()
