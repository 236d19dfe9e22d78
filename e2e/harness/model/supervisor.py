"""Keeps a worker going through the ways in which the model ends it."""

import random
import signal
from collections import Counter

from ..pipeline import Pipeline
from ..waiting import wait_for
from ..worker import Worker

FAILPOINTS = ["copy-chunk-written", "before-commit", "table-committed", "after-commit", "before-ack"]


class Supervisor:
    def __init__(self, pipeline: Pipeline, choices: random.Random, counts: Counter[str]) -> None:
        self.pipeline, self.choices, self.counts = pipeline, choices, counts
        self.worker: Worker | None = None
        self.point: str | None = None

    def reap(self, stall: str | None = None) -> None:
        """Ends the worker. If it has ended already, that must have been at its fail point, or with this reason."""
        if worker := self.worker:
            worker.kill()
            code = worker.process.returncode
            if code == -signal.SIGABRT and f"failpoint {self.point}" in worker.log:
                self.counts[f"crash at: {self.point}"] += 1
            elif code == 1 and stall:
                worker.wait_stall(stall)
            else:
                assert code == -signal.SIGKILL, f"exit {code}:\n{worker.log[-4000:]}"
        self.worker = None

    def restart(self, failpoints: str = "") -> Worker:
        self.reap()
        self.worker = self.pipeline.start(failpoints=failpoints)
        return self.worker

    def running(self) -> Worker:
        return self.worker if self.worker and self.worker.running else self.restart()

    def arm_failpoint(self) -> None:
        self.reap()
        self.point = self.choices.choice(FAILPOINTS)
        self.restart(f"{self.point}={self.choices.randrange(3)}*off->panic")

    def sigterm(self) -> None:
        if self.worker and self.worker.status():
            self.worker.process.terminate()
            if self.worker.wait_exit() == 0:
                self.worker = None
        self.restart()

    def resync(self, *arguments: str) -> None:
        # The call writes the manifest again, which a worker that is just starting could read in part.
        if worker := self.worker:
            wait_for(lambda: worker.status() or not worker.running, "the worker to start")
        self.pipeline.call("resync", "--state-dir", str(self.pipeline.state_dir), *arguments)

    def wait_synced(self) -> None:
        position = self.pipeline.source.mark()
        wait_for(lambda: self.running().has_synced(position), f"syncing to {position}")
