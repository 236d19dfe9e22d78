"""Rate and latency into a quorum queue, beside a bare confirming publisher that sends the same messages."""

import argparse
import contextlib
import dataclasses
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from multiprocessing import Process
from pathlib import Path
from typing import Any

from harness import IcebergLake, Pipeline, Postgres, Source
from harness.rabbitmq import Broker, Message, Queue
from harness.servers import clean_environment

from .measure import Cost, measure
from .publisher import BarePublisher, encode
from .tables import ORDERS

BATCH = 250


@dataclasses.dataclass
class Bench:
    server: Postgres
    broker: Broker
    folder: Path

    @contextlib.contextmanager
    def pipeline(self, rows: int) -> Iterator[tuple[Pipeline, Queue]]:
        with Source(self.server) as source, Queue(self.broker) as queue:
            ORDERS.create(source, rows)
            pipeline = Pipeline(source, IcebergLake(self.folder / "unused"), self.folder)
            queue.feed_from(pipeline.configure(commitInterval=None))
            yield pipeline, queue

    def rates(self, count: int, remember: list[str]) -> Iterator[tuple[str, Cost, Cost]]:
        with self.pipeline(count) as (pipeline, queue):
            pipeline.configure(tables=[{"name": ORDERS.name, "remember": remember}])
            yield "Copy", *self.race(pipeline, queue, count)
            ORDERS.change(pipeline.source, count, per_transaction=10)
            yield "Changes", *self.race(pipeline, queue, count)

    def race(self, pipeline: Pipeline, queue: Queue, count: int) -> tuple[Cost, Cost]:
        """The worker's time is that of its whole process."""
        renew(queue)
        ours = measure(pipeline.command("run", "--once"), clean_environment())
        expect(queue.count(), count)
        frames = itertools.cycle([encode(queue.name, message) for message in queue.take(at_most=1000)])
        batches = [list(itertools.islice(frames, min(BATCH, count - at))) for at in range(0, count, BATCH)]
        renew(queue)
        publisher, started = BarePublisher(self.broker.url), time.perf_counter()
        publisher.publish(batches)
        theirs = Cost(time.perf_counter() - started)
        expect(queue.count(), count)
        return ours, theirs

    def latencies(self, rate: int, seconds: int) -> Iterator[tuple[str, list[float]]]:
        with self.pipeline(1000) as (pipeline, queue):
            source, script = pipeline.source, self.folder / "update.sql"
            script.write_text(f"\\set id random(1, 1000)\nupdate {ORDERS.name} set {ORDERS.update} where id = :id;\n")
            worker = pipeline.start_synced()
            try:
                sample = queue.take()[0]
                load = [f"--rate={rate}", "--client=8", f"--transactions={rate * seconds // 8}", f"--file={script}"]
                command = [self.server.program("pgbench"), "-n", "--protocol=prepared", *load]
                env = self.server.client_environment(source.name)
                with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as pgbench:
                    delays = consume(queue, rate * seconds // 8 * 8, lambda: pgbench.poll() is None)
            finally:
                worker.kill()
            yield "Tailrace, from the commit", delays

            bare = Process(target=publish_at_rate, args=(queue, sample, rate, rate * seconds))
            bare.start()
            yield "Bare publisher, from its send", consume(queue, rate * seconds, bare.is_alive)
            bare.join()


def renew(queue: Queue) -> None:
    with queue.broker.channel() as channel:
        channel.queue_delete(queue.name)
    queue.declare("#", x_queue_type="quorum")


def expect(found: int, count: int) -> None:
    if found != count:
        raise RuntimeError(f"{found} messages arrived, and {count} should have")


def publish_at_rate(queue: Queue, sample: Message, rate: int, count: int) -> None:
    def paced() -> Iterator[list[bytes]]:
        started, envelope = time.time(), sample.json
        for number in range(count):
            time.sleep(max(0, started + number / rate - time.time()))
            body = json.dumps(envelope | {"ts_us": time.time_ns() // 1000}).encode()
            yield [encode(queue.name, dataclasses.replace(sample, body=body))]

    BarePublisher(queue.broker.url).publish(paced())


def consume(queue: Queue, count: int, is_sending: Callable[[], bool]) -> list[float]:
    """Each message's age on arrival, in milliseconds."""
    delays: list[float] = []
    with queue.broker.channel() as channel:
        deliveries: Iterator[Any] = channel.consume(queue.name, inactivity_timeout=10)
        for delivery, _, body in deliveries:
            if delivery:
                delays.append(time.time() * 1e3 - json.loads(body)["ts_us"] / 1e3)
                if len(delays) % 100 == 0 or len(delays) == count:
                    channel.basic_ack(delivery.delivery_tag, multiple=True)
            if len(delays) == count or not (delivery or is_sending()):
                break
    expect(len(delays), count)
    return delays


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-rabbitmq ARGS=...", description=__doc__)
    parser.add_argument("--only", choices=["rate", "latency"])
    parser.add_argument("--messages", type=int, default=200_000, help="in each run for the rate (200,000)")
    parser.add_argument("--repeats", type=int, default=3, help="how many runs each median rate is of (3)")
    parser.add_argument("--rate", type=int, default=1000, help="one-row transactions a second for the latency (1,000)")
    parser.add_argument("--seconds", type=int, default=30, help="how long the latency is measured (30)")
    options = parser.parse_args()
    if min(options.messages, options.rate) < 10 or min(options.repeats, options.seconds) < 1:
        parser.error("--messages and --rate must be at least 10, and --repeats and --seconds at least 1")

    with Postgres() as server, Broker() as broker, tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        bench, count = Bench(server, broker, Path(folder)), options.messages
        print(f"PostgreSQL {server.major}, one quorum queue, {os.cpu_count()} cores shared by all.")
        if options.only != "latency":
            server.configure(synchronous_commit="off", max_wal_size="8GB", autovacuum="off")
            print(f"\n| {count:,} messages, median of {options.repeats} | Tailrace | Memory | Bare publisher | Ratio |")
            print("| --- " * 5 + "|", flush=True)
            for remember in ([], ["status"]):
                runs = defaultdict(list)
                for _ in range(options.repeats):
                    for work, *costs in bench.rates(count, remember):
                        runs[work + (", with `remember`" if remember else "")].append(costs)
                for work, pairs in runs.items():
                    ours, theirs = (Cost.of_repeats(list(side)) for side in zip(*pairs, strict=True))
                    cells = f"{count / ours.seconds:,.0f}/s | {ours.peak_bytes / 2**20:.0f} MiB"
                    beside = f"{count / theirs.seconds:,.0f}/s | {theirs.seconds / ours.seconds:.0%}"
                    print(f"| {work} | {cells} | {beside} |", flush=True)
        if options.only != "rate":
            # Only WAL that is flushed is streamed.
            server.configure(synchronous_commit="on")
            print(
                f"\n| To the consumer, at {options.rate:,} a second | Median | p99 | Longest |\n" + "| --- " * 4 + "|"
            )
            for who, delays in bench.latencies(options.rate, options.seconds):
                cuts = statistics.quantiles(delays, n=100, method="inclusive")
                print(f"| {who} | {cuts[49]:.1f} ms | {cuts[98]:.1f} ms | {max(delays):.1f} ms |", flush=True)


if __name__ == "__main__":
    main()
