"""A manifest, and the commands that take one."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import yaml

from .lake import Lake
from .servers import ROOT, clean_environment
from .source import Source
from .waiting import PATIENCE
from .worker import Worker


def binary() -> str:
    path = Path(os.environ.get("TAILRACE_BIN", ROOT / "target/debug/tailrace")).resolve()
    assert path.is_file(), f"{path} is missing; run: cargo build --workspace --locked"
    return str(path)


def _merge(into: dict[str, Any], fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        if value is None:
            into.pop(name, None)
        elif isinstance(value, dict):
            _merge(into.setdefault(name, {}), value)
        else:
            into[name] = value


class Pipeline:
    """Mirrors every table, until configured otherwise. As a context manager, it kills its workers at the end."""

    def __init__(self, source: Source, lake: Lake, folder: Path, name: str | None = None) -> None:
        self.source = source
        self.lake = lake
        self.name = name or source.name
        self.folder = folder / self.name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.state_dir = self.folder / "state"
        self.workers: list[Worker] = []
        self.metadata: dict[str, Any] = {"name": self.name}
        self.secrets = {"source": {"password": source.server.password}, **lake.secrets()}
        self.spec: dict[str, Any] = {
            "source": {"uri": source.uri(), "passwordSecretRef": {"name": "source", "key": "password"}},
            "tables": [{"pattern": ".*"}],
            "destination": lake.destination(),
            "commitInterval": "200ms",
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            worker.kill()
        for worker in self.workers[-3:]:
            print(f"--- {worker.log_path}\n{worker.log[-6000:]}")

    def configure(self, **fields: Any) -> Self:
        """Merges fields into the spec: mappings merge, lists replace and None removes."""
        _merge(self.spec, fields)
        return self

    def documents(self) -> list[dict[str, Any]]:
        pipeline = {"apiVersion": "tailrace.dev/v1alpha1", "kind": "CdcPipeline", "metadata": self.metadata}
        secrets = [
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}
            for name, data in self.secrets.items()
        ]
        return [*secrets, pipeline | {"spec": self.spec}]

    def write(self) -> Path:
        path = self.folder / "pipeline.yaml"
        path.write_text(yaml.safe_dump_all(self.documents(), sort_keys=False, allow_unicode=True))
        return path

    def command(self, verb: str, *arguments: str) -> list[str]:
        state = ["--state-dir", str(self.state_dir)] if verb == "run" else []
        return [binary(), verb, "-f", str(self.write()), *state, *arguments]

    def start(self, *arguments: str, failpoints: str = "", wrapper: Sequence[str] = ()) -> Worker:
        env = clean_environment() | ({"FAILPOINTS": failpoints} if failpoints else {})
        log = self.folder / f"worker-{len(self.workers) + 1}.log"
        self.workers.append(Worker([*wrapper, *self.command("run", *arguments)], env, log, self.source))
        return self.workers[-1]

    def start_synced(self, *arguments: str) -> Worker:
        worker = self.start(*arguments)
        worker.wait_synced()
        return worker

    def lose_disk(self) -> None:
        shutil.rmtree(self.state_dir, ignore_errors=True)

    def call(self, verb: str, *arguments: str, expect: int | None = 0) -> subprocess.CompletedProcess[str]:
        """Runs `tailrace VERB -f MANIFEST ARGUMENTS` to its end; `expect=None` accepts any exit code."""
        done = subprocess.run(
            self.command(verb, *arguments),
            env=clean_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert expect in (None, done.returncode), f"exit {done.returncode}:\n{done.stdout}\n{done.stderr[-6000:]}"
        return done

    def run_once(self, *arguments: str, expect: int | None = 0) -> subprocess.CompletedProcess[str]:
        return self.call("run", "--once", *arguments, expect=expect)

    def run_to_stall(self, reason: str) -> str:
        """Runs once, expecting exit 1 with this reason; returns what was said from the reason on."""
        return self.start("--once").wait_stall(reason)
