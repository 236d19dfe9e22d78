"""Patroni moves the primary under load. The lake then equals the source, or the worker says that the slot is lost."""

import os
import signal

import pytest

from harness import Source, assert_table_equals, parse_lsn, wait_for
from harness.patroni import Patroni

SLOT_SYNC = {"hot_standby_feedback": "on", "sync_replication_slots": "on"}
CLUSTERS = {
    "default": {"parameters": {}},
    "slot-sync-only": {"parameters": SLOT_SYNC},
    "advised": {"parameters": SLOT_SYNC, "advised": True},
    "advised-and-strict": {
        "parameters": SLOT_SYNC,
        "advised": True,
        "synchronous_mode": True,
        "synchronous_mode_strict": True,
    },
}


@pytest.fixture
def patroni(request, tmp_path):
    with Patroni(tmp_path, **CLUSTERS[request.param]) as cluster:
        yield cluster


@pytest.fixture
def source(patroni):
    database = Source(patroni)
    yield database
    database.disconnect()


@pytest.fixture
def worker(patroni, source, pipeline, bank):
    """It outlives a stall, as in a pod."""
    return pipeline.configure(source={"uri": patroni.uri(source.name)}).start_synced("--wait-on-stall")


def wait_slot_synchronised(patroni):
    def is_there():
        patroni.primary.query("select pg_log_standby_snapshot()")
        return patroni.standby.query("select from pg_replication_slots where synced and not temporary")

    wait_for(is_there, "the standby to have the slot")


def under_load(bank, move):
    with bank.busy():
        move()
    bank.source.disconnect()
    bank.transfer(5)


@pytest.mark.parametrize("patroni", ["advised", "advised-and-strict"], indirect=True)
def test_with_the_advised_settings_the_stream_goes_on_with_no_second_copy(patroni, lake, bank, worker):
    copied = worker.copied_rows()
    for move in (patroni.switch_over, patroni.switch_over, patroni.fail_over):
        with bank.busy():
            wait_slot_synchronised(patroni)
        under_load(bank, move)
        worker.wait_synced()
        bank.assert_exact(lake)
        assert worker.copied_rows() == copied


@pytest.mark.parametrize("patroni", ["default"], indirect=True)
def test_with_patronis_defaults_the_slot_is_lost_and_a_resync_mends_that(patroni, lake, pipeline, bank, worker):
    under_load(bank, patroni.switch_over)
    worker.wait_fault("SlotLost")
    bank.assert_balanced(lake)
    pipeline.call("resync")
    worker.wait_synced()
    bank.assert_exact(lake)

    # The first primary still has its old slot, which serves unless it lacks something.
    under_load(bank, patroni.fail_over)
    worker.stop()
    done = pipeline.run_once(expect=None)
    if done.returncode:
        assert "error: SlotLost: " in done.stderr, done.stderr
        pipeline.call("resync")
        pipeline.run_once()
    bank.assert_exact(lake)


@pytest.mark.parametrize("patroni", ["slot-sync-only"], indirect=True)
def test_a_failover_that_loses_what_the_lake_has_is_a_lost_slot(patroni, source, lake, pipeline, bank, worker):
    with bank.busy():
        wait_slot_synchronised(patroni)
    sender = source.value("select pid from pg_stat_replication where application_name = %s", patroni.standby.name)
    os.kill(sender, signal.SIGSTOP)
    bank.transfer(20)
    worker.wait_synced()
    only_in_lake, reached = source.table_rows("accounts"), parse_lsn(worker.status()["syncedLsn"])
    worker.stop()

    under_load(bank, patroni.fail_over)
    while parse_lsn(source.mark()) <= reached:
        bank.transfer(5)
    pipeline.run_to_stall("SlotLost")
    assert_table_equals(lake, "accounts", only_in_lake)
    pipeline.call("resync")
    pipeline.run_once()
    bank.assert_exact(lake)
