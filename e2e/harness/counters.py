"""A workload whose changelogs show any change that was lost or doubled."""

import contextlib
import threading

from .lake import Lake
from .source import Source
from .waiting import in_background

TABLES = [f"c{n}" for n in range(6)]


class Counters:
    """Tables of one row, which each transaction counts up."""

    def __init__(self, source: Source) -> None:
        self.source = source
        for table in TABLES:
            source.execute(f"create table {table} (id int primary key, n int); insert into {table} values (1, 0)")

    def busy(self) -> contextlib.AbstractContextManager[None]:

        def write(done: threading.Event) -> None:
            with self.source.connect() as connection:
                while not done.wait(0.02):
                    connection.execute("; ".join(f"update {table} set n = n + 1" for table in TABLES))

        return in_background(write)

    def assert_logged_once(self, lake: Lake) -> None:
        """For tables in mode `Changelog` that were copied before the first count."""
        last = self.source.value("select n from c0")
        for table in TABLES:
            logged = [(row["_op"], row["n"]) for row in lake.rows(table)]
            assert last and logged == [("r", 0), *(("u", n) for n in range(1, last + 1))], f"{table}: {logged}"
