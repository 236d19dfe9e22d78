"""A running `tailrace run`."""

import http.client
import json
import re
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from .servers import free_port
from .source import Source
from .waiting import PATIENCE, wait_for

T = TypeVar("T")
Report = dict[str, Any]


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


class Worker:
    def __init__(self, command: list[str], env: dict[str, str], log_path: Path, source: Source) -> None:
        self.source = source
        self.command = command
        self.port = free_port()
        self.log_path = log_path
        with log_path.open("wb") as log:
            listen = ["--listen", f"127.0.0.1:{self.port}"]
            self.process = subprocess.Popen(command + listen, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def get(self, path: str, headers: dict[str, str] | None = None) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", path, headers=headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def status(self) -> Report:
        """Empty while nothing listens."""
        try:
            return dict(json.loads(self.get("/status")[1]))
        except (OSError, http.client.HTTPException):
            return {}

    def table(self, name: str) -> Report:
        """One table's part of the status, by its SQL name; empty if it is not listed."""
        return next((table for table in self.status().get("tables", []) if table["name"] == name), {})

    def metric(self, name: str) -> float:
        """The sum of the samples of `tailrace_worker_NAME`."""
        samples = re.findall(rf"^tailrace_worker_{name}(?:{{.*}})? (\S+)$", self.get("/metrics")[1], re.MULTILINE)
        return sum(map(float, samples))

    def copied_rows(self) -> int:
        """Since the process started. It tells a table that was followed from one that was copied again."""
        return int(self.metric("copied_rows_total"))

    def wait(self, probe: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
        """Like `wait_for`, but fails at once if the worker exits."""

        def while_running() -> T | None:
            result = probe()
            assert result or self.running, f"the worker exited with {self.process.returncode} before {what}"
            return result

        try:
            return wait_for(while_running, what, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\nstatus: {self.status()}\nlog:\n{self.log[-4000:]}") from None

    def has_synced(self, position: str) -> bool:
        return parse_lsn(self.status().get("syncedLsn") or "0/0") >= parse_lsn(position)

    def wait_synced(self, timeout: float = PATIENCE) -> None:
        """Returns when all that the source has committed so far is in the destination."""
        position = self.source.mark()
        self.wait(lambda: self.has_synced(position), f"syncing to {position}", timeout)

    def wait_fault(self, *reasons: str) -> Report:
        """The fault in the status, once it has one of these reasons."""

        def probe() -> Report | None:
            fault = self.status().get("fault")
            return fault if fault and fault["reason"] in reasons else None

        return self.wait(probe, f"the fault {' or '.join(reasons)}")

    def wait_exit(self, timeout: float = PATIENCE) -> int:
        return self.process.wait(timeout)

    def wait_crash(self) -> None:
        """Expects the abort at a fail point."""
        code = self.wait_exit()
        assert code == -signal.SIGABRT, f"expected an abort, got exit {code}:\n{self.log[-4000:]}"

    def wait_stall(self, reason: str) -> str:
        """Expects exit 1 with this reason and a fix, and returns the log from the reason on.

        A worker that goes on with its other tables is stopped instead, once one has failed for the reason.
        """

        def failed_alone() -> Report | None:
            status = {} if "--once" in self.command else self.status()
            faults = [table["fault"] for table in status.get("tables", []) if "fault" in table]
            fault = next((fault for fault in faults if fault["reason"] == reason), None)
            return fault if status.get("phase") == "Degraded" else None

        wait_for(lambda: not self.running or failed_alone(), f"a stall with {reason}")
        if fault := failed_alone():
            self.process.terminate()
            self.wait_exit()
            return f"{reason}: {fault['message']}\n  fix: {fault['fix']}\n"
        code, log = self.wait_exit(), self.log
        assert code == 1 and f"{reason}: " in log, f"expected {reason}, got exit {code}:\n{log[-4000:]}"
        said = log[log.rindex(f" {reason}: ") + 1 :]
        assert "fix: " in said, said
        return said

    def stop(self) -> None:
        """SIGTERM, which must end it with exit 0."""
        self.process.terminate()
        code = self.wait_exit()
        assert code == 0, f"exit {code} after SIGTERM:\n{self.log[-4000:]}"

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def peak_memory(self) -> int:
        """The most bytes that it has held resident."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024
