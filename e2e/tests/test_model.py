"""Random transactions, DDL and crashes, with the source as the oracle.

SEED repeats a run's choices, though not its timing. SOAK_MINUTES makes it a long run, of one seed after another.
"""

import os
import random
import signal
import time
from collections import Counter

import pytest
from psycopg.errors import DeadlockDetected, DuplicateColumn, DuplicateTable, UniqueViolation

from harness import Bank, DuckLake, Pipeline, Source, assert_mirrors, wait_for
from harness.workload import NAMES, Workload

FAILPOINTS = ["copy-chunk-written", "before-commit", "table-committed", "after-commit", "before-ack"]
SOAK_SECONDS = 60 * float(os.environ.get("SOAK_MINUTES", 0))
ROUNDS = 25 if SOAK_SECONDS else 10
KINDS = {"iceberg": ["iceberg-file", "iceberg-s3"], "ducklake": ["ducklake-sqlite", "ducklake-postgres"]}


class Model:
    def __init__(self, seed, pipeline, counts):
        self.choices = random.Random(seed)
        self.pipeline, self.source, self.counts = pipeline, pipeline.source, counts
        self.bank = Bank(self.source, seed=seed)
        self.script = (pipeline.folder / "statements.sql").open("w", buffering=1)
        self.connect()
        for table in NAMES[:3]:
            self.execute(self.workload.create(table))
        self.worker, self.point = pipeline.start(), None

    def connect(self):
        self.source.disconnect()
        self.session = self.source.connect()
        self.session.execute("select setseed(%s)", [self.choices.random()])
        self.workload = Workload(self.choices, self.session)

    def execute(self, statements):
        self.script.write(f"{statements};\n")
        return self.session.execute(statements)

    def run_round(self):
        # A copy hides what the stream got wrong before it, so half of the rounds have no DDL.
        ddl_share = self.choices.choice([0, 0, 0.03, 0.15])
        for _ in range(self.choices.randint(5, 40)):
            if self.choices.random() < 0.07:
                self.disturb()
            self.transact(ddl_share)
            self.bank.transfer()
            self.counts["transactions"] += 2
            time.sleep(self.choices.choice([0, 0, 0.01, 0.08]))
        self.compare()

    def transact(self, ddl_share):
        self.execute("begin")
        for _ in range(self.choices.choice([1, 1, 3, 10])):
            is_ddl = self.choices.random() < ddl_share
            change = self.workload.schema_change if is_ddl else self.workload.row_change
            kind, statement = change(self.choices.choice(self.workload.tables()))
            self.execute("savepoint step")
            try:
                rows = self.execute(statement).rowcount
            except (UniqueViolation, DuplicateColumn, DuplicateTable, DeadlockDetected):
                rows = None
            if rows is None or self.choices.random() < 0.05:
                self.execute("rollback to step")
                self.counts["statements rolled back"] += 1
            else:
                self.counts[f"{'ddl' if is_ddl else 'statement'}: {kind}"] += 1
                self.counts["rows changed"] += 0 if is_ddl else max(rows, 0)
        self.execute("rollback" if self.choices.random() < 0.05 else "commit")

    def disturb(self):
        disturbances = {
            self.arm_failpoint: 10,
            self.kill_9: 4,
            self.sigterm: 2,
            self.end_connections: 2,
            self.resync: 1,
            self.vacuum_full: 1,
            self.crash_postgres: 1,
        }
        [disturbance] = self.choices.choices(list(disturbances), list(disturbances.values()))
        self.script.write(f"-- {disturbance.__name__}\n")
        self.counts[f"fault: {disturbance.__name__}"] += 1
        disturbance()

    def arm_failpoint(self):
        self.reap()
        self.point = self.choices.choice(FAILPOINTS)
        self.restart(f"{self.point}={self.choices.randrange(3)}*off->panic")

    def kill_9(self):
        """It stays down until the next restart or comparison."""
        self.reap()
        if self.choices.random() < 0.5:
            self.pipeline.lose_disk()

    def sigterm(self):
        if self.worker and self.worker.status():
            self.worker.process.terminate()
            self.worker.wait_exit()
        self.restart(expected=0)

    def end_connections(self):
        self.source.execute("""select pg_terminate_backend(pid) from pg_stat_activity
            where datname = current_database() and application_name like 'tailrace%'""")

    def resync(self):
        self.pipeline.call("resync", self.choices.choice(self.workload.tables()))

    def vacuum_full(self):
        self.execute(f"vacuum full {self.choices.choice(self.workload.tables())}")

    def crash_postgres(self):
        self.source.server.crash()
        self.source.server.start()
        self.connect()

    def reap(self, expected=None):
        """Ends the worker. If it has ended already, that must have been at its fail point."""
        if worker := self.worker:
            worker.kill()
            code = worker.process.returncode
            if code == -signal.SIGABRT and f"failpoint {self.point}" in worker.log:
                self.counts[f"crash at: {self.point}"] += 1
            else:
                assert code in (-signal.SIGKILL, expected), f"exit {code}:\n{worker.log[-4000:]}"
        self.worker = None

    def restart(self, failpoints="", expected=None):
        self.reap(expected)
        self.worker = self.pipeline.start(failpoints=failpoints)

    def compare(self):
        position = self.source.mark()

        def synced():
            if not (self.worker and self.worker.running):
                self.restart()
            return self.worker.has_synced(position)

        wait_for(synced, f"syncing to {position}")
        tables = self.source.tables()
        assert_mirrors(self.source, self.pipeline.lake, tables)
        self.counts["comparisons"] += 1
        self.counts["tables compared"] += len(tables)


def run_seed(seed, server, lake, rounds, folder, counts):
    print(f"SEED={seed}", flush=True)
    with Source(server) as source, Pipeline(source, lake, folder) as pipeline:
        if isinstance(lake, DuckLake):
            # So low that inlined rows, files and flushes all mix.
            pipeline.configure(destination={"ducklake": {"inlineRowLimit": 8}})
        model = Model(seed, pipeline.configure(commitInterval="100ms"), counts)
        with model.script:
            for _ in range(rounds):
                model.run_round()
            model.reap()
            model.session.close()
        model.bank.assert_balanced(lake)
        pipeline.workers.clear()
    counts["seeds"] += 1


@pytest.mark.parametrize("family", KINDS)
def test_the_lake_equals_the_source_after_random_transactions_ddl_and_crashes(family, own_postgres, new_lake, tmp_path):
    rounds = 2 if family == "ducklake" and not SOAK_SECONDS else ROUNDS
    seed = int(os.environ.get("SEED") or (random.randrange(10**6) if SOAK_SECONDS else 2))
    counts, started = Counter(), time.monotonic()
    try:
        while not counts["seeds"] or time.monotonic() - started < SOAK_SECONDS:
            run_seed(seed, own_postgres, new_lake(KINDS[family][seed % 2]), rounds, tmp_path, counts)
            seed += 1
    finally:
        print(f"After {time.monotonic() - started:.0f} s:")
        print(*(f"{count:9} {what}" for what, count in sorted(counts.items())), sep="\n")
