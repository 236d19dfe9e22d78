"""What `tailrace check` and `tailrace init` find, and mending it with the fix that they print."""

import re
from dataclasses import dataclass

from .pipeline import Pipeline

_FINDING = re.compile(r"^(error|warning): (\w+): (.*)\n\s*fix: (.*(?:\n\s*(?:ALTER|GRANT) .*)*)", re.MULTILINE)


@dataclass(frozen=True)
class Finding:
    level: str
    reason: str
    message: str
    fix: str


def findings(output: str, level: str) -> list[Finding]:
    return [Finding(*parts) for parts in _FINDING.findall(output) if parts[0] == level]


def check(pipeline: Pipeline, level: str = "error") -> list[Finding]:
    done = pipeline.call("check", expect=None)
    output = done.stdout + done.stderr
    assert bool(done.returncode) == bool(findings(output, "error")), f"exit {done.returncode}:\n{output}"
    return findings(output, level)


def only_error(pipeline: Pipeline, reason: str) -> Finding:
    found = check(pipeline)
    assert [finding.reason for finding in found] == [reason], found
    return found[0]


def mend(pipeline: Pipeline, *reasons: str) -> list[Finding]:
    """Expects just these errors, runs their fixes through psql as printed, and expects none."""
    found = check(pipeline)
    assert sorted(finding.reason for finding in found) == sorted(reasons), found
    pipeline.source.script("\n".join(finding.fix for finding in found))
    assert check(pipeline) == []
    return found
