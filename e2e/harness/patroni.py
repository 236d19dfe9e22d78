"""Two PostgreSQL servers under Patroni, with etcd, all on loopback."""

import contextlib
import http.client
import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any, Self

import psycopg
import yaml

from .servers import TESTBED_HOME, Postgres, clean_environment, free_port
from .waiting import wait_for

HOST = "127.0.0.1"
PASSWORD = "tailrace-test-only"
PG_BIN = TESTBED_HOME / f"postgres-{os.environ.get('PG_MAJOR', 17)}/bin"
# A former primary keeps its own slot, which stops the new primary's from being synchronised to it.
DROP_STALE_SLOTS = """SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
    WHERE pg_is_in_recovery() AND failover AND NOT synced"""


def _spawn(command: list[str], log_path: Path) -> subprocess.Popen[bytes]:
    with log_path.open("ab") as log:
        return subprocess.Popen(command, env=clean_environment(), stdin=subprocess.DEVNULL, stdout=log, stderr=log)


class Member:
    """One Patroni and its PostgreSQL."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder / name
        self.folder.mkdir()
        self.port, self.api_port = free_port(), free_port()
        self.login = f"host={HOST} port={self.port} user=postgres password={PASSWORD}"
        self.process: subprocess.Popen[bytes] | None = None

    def configure(self, etcd: str, shared: dict[str, Any], own: dict[str, Any]) -> None:
        address, api = f"{HOST}:{self.port}", f"{HOST}:{self.api_port}"
        login = {"username": "postgres", "password": PASSWORD}
        settings = {
            "scope": "tailrace",
            "name": self.name,
            "etcd3": {"hosts": etcd},
            "restapi": {"listen": api, "connect_address": api},
            "watchdog": {"mode": "off"},
            "bootstrap": {"dcs": shared, "initdb": ["data-checksums", "no-sync", {"encoding": "UTF8"}]},
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "bin_dir": str(PG_BIN),
                "data_dir": str(self.folder / "data"),
                "pgpass": str(self.folder / "pgpass"),
                "authentication": {"superuser": login, "replication": login},
                "pg_hba": [f"host {database} all {HOST}/32 scram-sha-256" for database in ("all", "replication")],
                "basebackup": [{"checkpoint": "fast"}, "no-sync"],
                **own,
            },
        }
        (self.folder / "patroni.yaml").write_text(yaml.safe_dump(settings))

    def advised_settings(self, other: "Member") -> dict[str, Any]:
        """What the manual advises for a member's own `postgresql` section."""
        script = self.folder / "drop-stale-slots"
        script.write_text(f'#!/bin/sh\n{PG_BIN}/psql "{self.login}" -c "{DROP_STALE_SLOTS}"\n')
        script.chmod(0o755)
        callbacks = {"on_start": str(script), "on_role_change": str(script)}
        return {"parameters": {"synchronized_standby_slots": other.name}, "callbacks": callbacks}

    def start(self) -> None:
        # PostgreSQL refuses to run as root.
        as_nobody = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
        patroni = [str(TESTBED_HOME / "patroni/bin/patroni"), str(self.folder / "patroni.yaml")]
        self.process = _spawn(as_nobody + patroni, self.folder / "patroni.log")

    def crash(self) -> None:
        """As when its machine is lost: Patroni hands nothing over, and PostgreSQL sends nothing more."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                os.kill(int((self.folder / "data/postmaster.pid").read_text().split()[0]), signal.SIGQUIT)

    def request(self, method: str, path: str, body: dict[str, Any] | None = None) -> tuple[int, str]:
        try:
            with contextlib.closing(http.client.HTTPConnection(HOST, self.api_port, timeout=60)) as connection:
                connection.request(method, path, json.dumps(body) if body else None)
                response = connection.getresponse()
                return response.status, response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            return 0, str(error)

    def is_(self, role: str) -> bool:
        """By Patroni's health checks: `primary`, `replica` or `synchronous`."""
        is_so = self.request("GET", f"/{role}")[0] == 200
        # Patroni calls a member the primary just before it promotes it.
        return is_so and self.query("select pg_is_in_recovery()") == [(role != "primary",)]

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        """No rows while the server is down."""
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(self.login, autocommit=True) as connection:
            return connection.execute(statement).fetchall()
        return []


class Patroni(Postgres):
    """A connection goes to whichever member is the primary.

    `parameters` and `shared` go into Patroni's dynamic configuration.
    """

    def __init__(self, folder: Path, parameters: dict[str, str], advised: bool = False, **shared: Any) -> None:
        self.folder, self.logs = None, folder
        self.env = {"PGHOST": HOST, "PGPASSWORD": PASSWORD, "PG_BIN": str(PG_BIN)}
        self.members = [Member("one", folder), Member("two", folder)]
        self.synchronous = bool(shared.get("synchronous_mode"))
        self.etcd_address = f"{HOST}:{free_port()}"
        parameters = {"wal_level": "logical", "unix_socket_directories": "", "fsync": "off", **parameters}
        postgresql = {"use_pg_rewind": True, "parameters": parameters}
        shared |= {"ttl": 20, "loop_wait": 1, "retry_timeout": 9, "postgresql": postgresql}
        for member, other in zip(self.members, reversed(self.members), strict=True):
            member.configure(self.etcd_address, shared, member.advised_settings(other) if advised else {})

    def __enter__(self) -> Self:
        clients, peers = f"http://{self.etcd_address}", f"http://{HOST}:{free_port()}"
        etcd = [str(TESTBED_HOME / "etcd/bin/etcd"), f"--data-dir={self.logs / 'etcd'}"]
        etcd += [f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"]
        etcd += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]
        self.etcd = _spawn([*etcd, f"--initial-cluster=default={peers}"], self.logs / "etcd.log")
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            for member in self.members:
                member.start()
            self.wait_whole()
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for member in self.members:
            member.crash()
            print(f"--- {member.name}\n{(member.folder / 'patroni.log').read_text()[-3000:]}")
        self.etcd.kill()
        self.etcd.wait()

    @property
    def primary(self) -> Member:
        return wait_for(lambda: next((member for member in self.members if member.is_("primary")), None), "a primary")

    @property
    def standby(self) -> Member:
        return self.members[self.members.index(self.primary) - 1]

    @property
    def port(self) -> int:
        return self.primary.port

    def uri(self, database: str) -> str:
        return f"postgresql://postgres@{','.join(f'{HOST}:{member.port}' for member in self.members)}/{database}"

    def wait_whole(self) -> None:
        """Until the standby streams, and Patroni would promote it."""
        role, streaming = "synchronous" if self.synchronous else "replica", "select from pg_stat_wal_receiver"
        wait_for(lambda: self.standby.is_(role) and self.standby.query(f"{streaming} where status = 'streaming'"), role)

    def switch_over(self) -> None:
        old, new = self.primary, self.standby
        request = {"leader": old.name, "candidate": new.name}
        # Patroni refuses until it has heard that the candidate is sound.
        wait_for(lambda: new.is_("primary") or old.request("POST", "/switchover", request)[0] == 200, "a switchover")
        wait_for(lambda: new.is_("primary"), f"{new.name} to be promoted")
        self.wait_whole()

    def fail_over(self) -> None:
        """The old primary comes back as a standby once the other has been promoted."""
        old, new = self.primary, self.standby
        old.crash()
        wait_for(lambda: new.is_("primary"), f"{new.name} to be promoted")
        old.start()
        self.wait_whole()
