"""Applies a printed fix as a person would: by pasting it into psql or a shell."""

import re
import shlex
import subprocess

from .pipeline import Pipeline, binary
from .servers import clean_environment
from .waiting import PATIENCE

_SQL = r"(?:ALTER|COMMENT|CREATE|DROP|GRANT|SELECT) "
_STATEMENT = re.compile(rf"\b{_SQL}.*?;")
_COMMAND = re.compile(r"\btailrace \w+ -f FILE[^`\n]*")


def paste(pipeline: Pipeline, fix: str) -> None:
    """A fix that is SQL goes to psql whole. One in words has its statements run, and then its command."""
    source, command = pipeline.source, _COMMAND.search(fix)
    if re.match(_SQL, fix) and not command:
        statements = fix
    else:
        statements = "\n".join(_STATEMENT.findall(fix[: command.start()] if command else fix))
    assert statements or command, f"there is nothing to paste in: {fix}"
    source.script(statements)
    if "restart PostgreSQL" in fix:
        source.server.restart()
        source.disconnect()
    if command:
        _run_in_shell(pipeline, command[0])


def _run_in_shell(pipeline: Pipeline, command: str) -> None:
    env = clean_environment() | {"HOME": str(pipeline.folder), "XDG_STATE_HOME": ""}
    installed = f'tailrace() {{ {shlex.quote(binary())} "$@"; }}\n'
    line = installed + command.replace("FILE", shlex.quote(str(pipeline.write())), 1)
    done = subprocess.run(["sh", "-c", line], env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, f"{command} gave exit {done.returncode}:\n{done.stderr}"


def said(pattern: str, fix: str) -> tuple[str, ...]:
    """For a fix that is an edit: it must read so, and these are the names that it gives."""
    match = re.search(pattern, fix)
    assert match, f"expected a fix like {pattern!r}, got: {fix}"
    return match.groups()
