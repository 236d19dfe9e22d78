"""Rounds of transactions, with faults of the worker and of PostgreSQL between them."""

import os
import random
import shutil
import signal
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import psycopg
from psycopg.errors import CheckViolation, DeadlockDetected, DuplicateColumn, DuplicateTable, UniqueViolation

from ..pipeline import Pipeline
from ..servers import Standby
from ..waiting import wait_for
from ..worker import parse_lsn
from ..workload import Workload
from .supervisor import Supervisor

Event = TypeVar("Event", bound=Callable[..., Any])

# What random SQL may run into.
REFUSALS = (UniqueViolation, CheckViolation, DuplicateColumn, DuplicateTable, DeadlockDetected)
LEFT_OUT = os.environ.get("WITHOUT", "").split()


class Run(ABC):
    """One seed on a server of its own. What it does is written to `statements.sql` in the pipeline's folder."""

    def __init__(self, seed: int, pipeline: Pipeline, counts: Counter[str]) -> None:
        self.choices = random.Random(seed)
        self.pipeline, self.source, self.counts = pipeline, pipeline.source, counts
        self.server = self.source.server
        self.supervisor = Supervisor(pipeline.configure(commitInterval="100ms"), self.choices, counts)
        self.script = (pipeline.folder / "statements.sql").open("w", buffering=1)
        self.server.configure(track_commit_timestamp="on", max_wal_size="64MB", min_wal_size="32MB")
        self.server.restart()
        self.connect()

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def transact(self, ddl_share: float) -> None: ...

    @abstractmethod
    def change_for_certain(self) -> None:
        """A change that reaches the destination, as a random transaction need not."""

    @abstractmethod
    def check(self) -> None:
        """Waits for the worker, and judges the destination."""

    @abstractmethod
    def note_restore(self) -> None:
        """The source has just gone back to an earlier state."""

    def connect(self) -> None:
        self.source.disconnect()
        self.session = self.source.connect()
        self.session.execute("select setseed(%s)", [self.choices.random()])
        self.workload = Workload(self.choices, self.session)

    def close(self) -> None:
        self.session.close()
        self.script.close()

    def execute(self, statements: str) -> psycopg.Cursor[Any]:
        self.script.write(f"{statements};\n")
        return self.session.execute(statements)

    def attempt(self, statements: str, undo_share: float = 0.05) -> int | None:
        """Under a savepoint. Returns the number of rows, or None if it was refused or rolled back."""
        self.execute("savepoint step")
        try:
            rows = max(self.execute(statements).rowcount, 0)
        except REFUSALS:
            rows = None
        if rows is None or self.choices.random() < undo_share:
            self.execute("rollback to step")
            self.counts["statements rolled back"] += 1
            return None
        return rows

    def note(self, kind: str, what: str, detail: str = "") -> None:
        self.script.write(f"-- {time.strftime('%T', time.gmtime())} {what} {detail}\n")
        self.counts[f"{kind}: {what}"] += 1

    def pick(self, weights: Mapping[Event, int]) -> Event:
        events = [event for event in weights if event.__name__ not in LEFT_OUT]
        return self.choices.choices(events, [weights[event] for event in events])[0]

    def run_round(self, fault: str | None = None) -> None:
        """The round has the fault of that name, beside those that chance brings."""
        # A copy hides what the stream got wrong before it, so half of the rounds have no DDL.
        ddl_share = self.choices.choice([0, 0, 0.03, 0.15])
        count = self.choices.randint(5, 40)
        for number in range(count):
            if fault and fault not in LEFT_OUT and number == count // 2:
                self.disturb(getattr(self, fault))
            if self.choices.random() < 0.07:
                self.disturb(self.pick(self.faults()))
            self.transact(ddl_share)
            time.sleep(self.choices.choice([0, 0, 0.01, 0.08]))
        self.check()

    def disturb(self, fault: Callable[[], None]) -> None:
        self.note("fault", fault.__name__)
        fault()

    def faults(self) -> dict[Callable[[], None], int]:
        return {
            self.supervisor.arm_failpoint: 20,
            self.kill_9: 10,
            self.supervisor.sigterm: 4,
            self.end_connections: 4,
            self.resync: 3,
            self.vacuum_full: 2,
            self.crash_postgres: 2,
            self.migrate: 2,
            self.lagging_standby: 1,
            self.restore_disk: 1,
        }

    def kill_9(self) -> None:
        """It stays down until the next restart or check."""
        self.supervisor.reap()
        # A broker's worker keeps state there.
        if self.choices.random() < 0.5 and "rabbitmq" not in self.pipeline.spec["destination"]:
            self.pipeline.lose_disk()

    def end_connections(self) -> None:
        self.source.execute("""select pg_terminate_backend(pid) from pg_stat_activity
            where datname = current_database() and application_name like 'tailrace%'""")

    def resync(self) -> None:
        self.supervisor.resync(self.choices.choice(self.tables()))

    def vacuum_full(self) -> None:
        self.execute(f"vacuum full {self.choices.choice(self.tables())}")

    def crash_postgres(self) -> None:
        self.server.crash()
        self.server.start()
        self.connect()

    def migrate(self) -> None:
        """Much DDL, with rows between, that the worker meets all at once."""
        self.supervisor.reap()
        for _ in range(4):
            self.transact(ddl_share=0.4)

    def lagging_standby(self) -> None:
        """For a few rounds of the worker, each commit is in the stream and not yet visible to other sessions."""
        with Standby(self.server) as standby:
            standby.configure(recovery_min_apply_delay="500ms")
            self.supervisor.wait_synced()
            self.server.configure(synchronous_standby_names="walreceiver", synchronous_commit="remote_apply")
            synchronous = "select true from pg_stat_replication where sync_state = 'sync'"
            wait_for(lambda: self.source.value(synchronous), "the standby to be synchronous")
            for _ in range(4):
                self.transact(ddl_share=0.5)
            self.server.configure(synchronous_standby_names="", synchronous_commit="on")
        drop = "select pg_drop_replication_slot(slot_name) from pg_replication_slots where slot_name = 'standby'"
        wait_for(lambda: self.source.query(f"{drop} and not active"), "the standby's slot to be dropped")

    def restore_disk(self) -> None:
        """The data folder goes back to a copy that lacks what the destination has."""
        data, backup = self.server.home / "data", self.server.home / "backup"
        self.while_postgres_is_down(lambda: shutil.copytree(data, backup))
        # A copy that is still due would take the change in, and what rests on a copy alone is copied again unasked.
        self.check()
        self.transact(ddl_share=0)
        self.change_for_certain()
        self.check()
        reached = parse_lsn(self.source.mark())
        if self.choices.random() < 0.5:
            self.supervisor.reap()

        def restore() -> None:
            shutil.rmtree(data)
            backup.rename(data)

        self.while_postgres_is_down(restore)
        self.note_restore()
        self.transact(ddl_share=0)
        outgrows = self.choices.random() < 0.6
        while outgrows and parse_lsn(self.source.mark()) <= reached:
            self.execute("select pg_logical_emit_message(false, 'padding', repeat('x', 100000))")
        self.transact(ddl_share=0)
        self.supervisor.reap(stall="SlotLost")
        self.pipeline.run_to_stall("SlotLost")
        self.supervisor.resync()

    def while_postgres_is_down(self, act: Callable[[], object]) -> None:
        self.server.kill(signal.SIGINT)
        act()
        self.server.start()
        self.connect()
