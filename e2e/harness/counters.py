"""A workload whose changelogs show any change that was lost or doubled."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from .lake import Lake
from .source import Source

TABLES = [f"c{n}" for n in range(6)]


class Counters:
    """Tables of one row, which each transaction counts up."""

    def __init__(self, source: Source) -> None:
        self.source = source
        for table in TABLES:
            source.execute(f"create table {table} (id int primary key, n int); insert into {table} values (1, 0)")

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        done = threading.Event()

        def write() -> None:
            with self.source.connect() as connection:
                while not done.wait(0.02):
                    connection.execute("; ".join(f"update {table} set n = n + 1" for table in TABLES))

        with ThreadPoolExecutor(1) as pool:
            writer = pool.submit(write)
            try:
                yield
            finally:
                done.set()
            writer.result()

    def assert_logged_once(self, lake: Lake) -> None:
        """For tables in mode `Changelog` that were copied before the first count."""
        last = self.source.value("select n from c0")
        for table in TABLES:
            logged = [(row["_op"], row["n"]) for row in lake.rows(table)]
            assert last and logged == [("r", 0), *(("u", n) for n in range(1, last + 1))], f"{table}: {logged}"
