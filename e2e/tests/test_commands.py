"""`check`, `rows`, `teardown`, and `run` on a terminal."""

import contextlib
import json
import os
import pty
import subprocess
import termios

import pytest

from harness import assert_mirrors
from harness.servers import clean_environment


def test_check_passes_a_sound_pipeline_and_changes_nothing(source, lake, pipeline, bank):
    said = pipeline.call("check").stdout
    assert "public.accounts" in said and "public.ledger" in said
    assert (source.slots(), source.query("table pg_publication"), lake.paths()) == ([], [], [])


def test_rows_prints_the_lake_and_needs_no_source(source, pipeline):
    source.execute(
        "create table t (id int primary key, v text); insert into t values (1, 'one'), (2, 'two'), (3, null)"
    )
    pipeline.run_once()
    source.execute("update t set v = 'zwei' where id = 2")
    pipeline.run_once()
    pipeline.configure(source={"uri": source.uri() + "_absent"})

    table = pipeline.call("rows", "public.t").stdout
    assert "one" in table and "zwei" in table and "two" not in table
    rows = [json.loads(line) for line in pipeline.call("rows", "public.t", "--json").stdout.splitlines()]
    assert {row["id"]: row["v"] for row in rows} == {1: "one", 2: "zwei", 3: None}
    assert len(pipeline.call("rows", "public.t", "--json", "--limit", "2").stdout.splitlines()) == 2
    refusal = pipeline.call("rows", "public.nothing", expect=None)
    assert refusal.returncode in (1, 2) and "public.nothing" in refusal.stderr


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_rows_refuses_a_date_that_it_cannot_print(flags, source, pipeline):
    source.execute("create table t (id int primary key, d date); insert into t values (1, '5874897-12-31')")
    pipeline.run_once()
    assert "cannot be printed" in pipeline.call("rows", "t", *flags, expect=1).stderr


def test_teardown_drops_the_slot_and_publication_and_leaves_the_lake(source, lake, pipeline, bank):
    pipeline.run_once()
    [slot] = source.slots()
    assert slot in pipeline.call("teardown").stdout
    assert (source.slots(), source.query("table pg_publication")) == ([], [])
    pipeline.call("teardown")
    assert_mirrors(source, lake)


def test_the_copy_shows_a_progress_bar_on_a_terminal_only(source, lake, pipeline):
    source.execute(
        "create table t as select generate_series(1, 5000) id; alter table t add primary key (id); analyze t"
    )
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    env = clean_environment() | {"TERM": "xterm", "FAILPOINTS": "copy-chunk-written=sleep(600)"}
    shown = b""
    with subprocess.Popen(pipeline.command("run", "--once"), env=env, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as output, contextlib.suppress(OSError):
            while data := output.read(4096):
                shown += data
    assert process.returncode == 0, shown
    erase_line = b"\x1b[2K"
    assert erase_line in shown and b"5,000" in shown, shown

    pipeline.call("resync", "public.t")
    assert "\x1b" not in pipeline.run_once().stderr
