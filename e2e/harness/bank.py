"""A workload in which a lost, doubled or partly applied transaction shows in any one snapshot of a table."""

import contextlib
import random
import threading

import psycopg

from .lake import Lake
from .oracle import assert_mirrors
from .source import Source
from .waiting import in_background

TABLES = ("accounts", "ledger")


class Bank:
    """`accounts` has a key and a TOASTed column; `ledger` has no key, and duplicates. Each one's amounts sum to 0."""

    def __init__(self, source: Source, accounts: int = 100, seed: int = 0) -> None:
        self.source = source
        self.accounts = accounts
        self.random = random.Random(seed)
        source.execute(f"""create table accounts (id int primary key, amount bigint, contract text);
            alter table accounts alter contract set storage external;
            insert into accounts select g, 0, repeat(md5(g::text), case when g <= 20 then 80 else 1 end)
                from generate_series(1, {accounts}) g;
            create table ledger (entry int, amount bigint);
            alter table ledger replica identity full;
            insert into ledger select g % 10, sign from generate_series(1, 50) g, unnest(array[1, -1]) sign""")

    def transfer(self, times: int = 1) -> None:
        for _ in range(times):
            self.source.execute(self._transaction())

    def _transaction(self) -> str:
        payer, payee = self.random.randint(1, 30), self.random.randint(1, self.accounts)
        entry, voided, amount = self.random.randrange(100), self.random.randrange(100), self.random.randint(1, 3)
        return f"""update accounts set amount = amount - {amount} where id = {payer};
            insert into ledger values ({entry}, -{amount});
            delete from ledger where entry = {voided} and entry <> {entry};
            insert into ledger values ({entry}, {amount});
            update accounts set amount = amount + {amount} where id = {payee}"""

    def busy(self) -> contextlib.AbstractContextManager[None]:
        """Transfers go on in the background throughout the block, and across restarts of the server."""

        def write(done: threading.Event) -> None:
            while not done.wait(0.02):
                with contextlib.suppress(psycopg.OperationalError), self.source.connect() as connection:
                    while not done.wait(0.01):
                        connection.execute(self._transaction())

        return in_background(write)

    def assert_exact(self, lake: Lake) -> None:
        assert_mirrors(self.source, lake, TABLES)
        self.assert_balanced(lake)

    def assert_balanced(self, lake: Lake, snapshots: int = 4) -> None:
        """Some snapshots from all over each table's history hold whole transactions."""
        for table in TABLES:
            history = lake.history(table)
            for snapshot in history[:: -max(1, len(history) // snapshots)]:
                amounts = lake.read_at(table, snapshot)["amount"].to_pylist()
                assert sum(amounts) == 0, f"snapshot {snapshot} of {table} sums to {sum(amounts)}"
                assert table == "ledger" or len(amounts) == self.accounts, f"{len(amounts)} accounts in {snapshot}"
