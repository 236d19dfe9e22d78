"""The object store fails, throttles, hangs and loses replies."""

import random

import pytest

from harness import Reply, assert_mirrors, parse_lsn


def is_table_commit(request):
    return request.method == "PUT" and request.path.endswith(".metadata.json")


def test_errors_throttling_and_lost_replies_on_any_request_are_survived(lake, pipeline, bank, store):
    choices = random.Random(1)
    faults = [
        lambda request: Reply.s3_error(500, "InternalError"),
        lambda request: Reply.s3_error(503, "SlowDown"),
        lambda request: Reply.s3_error(429, "TooManyRequests"),
        lambda request: None,
        lambda request: request.forward() and None,
        lambda request: request.forward() and Reply.s3_error(500, "InternalError"),
    ]
    with store.intercepting(
        lambda _: choices.random() < 0.2, lambda request: choices.choice(faults)(request)
    ) as failed:
        worker = pipeline.start()
        with bank.busy():
            worker.wait(lambda: len(failed) >= 30, "30 faults")
        worker.wait_synced()
    bank.assert_exact(lake)


@pytest.mark.parametrize("applied", [True, False], ids=["applied", "not-applied"])
@pytest.mark.parametrize("reply", [None, Reply.s3_error(504, "GatewayTimeout")], ids=["no-reply", "504"])
def test_a_commit_whose_outcome_is_unknown_lands_once(applied, reply, source, lake, pipeline, store):
    def lose_reply(request):
        if applied:
            assert request.forward().status == 200
        return reply

    source.execute("create table t (n int); alter table t replica identity full; insert into t values (1), (1), (1)")
    worker = pipeline.start_synced()
    before = len(lake.history("t"))
    with store.intercepting(is_table_commit, lose_reply, times=1) as lost:
        source.execute("delete from t where ctid = '(0,1)'; insert into t values (2)")
        worker.wait_synced()
    assert len(lost) == 1 and len(lake.history("t")) == before + 1
    assert_mirrors(source, lake)


def test_a_commit_that_lands_after_its_worker_died_is_not_repeated(source, lake, pipeline, bank, store):
    worker = pipeline.start_synced()
    with store.intercepting(is_table_commit, lambda request: worker.kill()) as delayed:
        bank.transfer(5)
        worker.wait_exit()
    # The successor has loaded the tables and built its own commit by the time the old one arrives.
    with store.holding(is_table_commit) as held:
        worker = pipeline.start()
        worker.wait(lambda: held, "the successor's commit")
        assert delayed[0].forward().status == 200
    bank.transfer(5)
    worker.wait_synced()
    bank.assert_exact(lake)


def test_a_refusal_to_write_is_reported_and_nothing_is_acknowledged_meanwhile(source, lake, pipeline, bank, store):
    worker = pipeline.start_synced("--wait-on-stall")
    with store.intercepting(lambda request: request.writes, lambda _: Reply.s3_error(403, "AccessDenied")):
        bank.transfer(5)
        written = source.mark()
        worker.wait_fault("DestinationUnwritable")
        assert parse_lsn(source.slot("confirmed_flush_lsn::text")) < parse_lsn(written)
    worker.wait_synced()
    bank.assert_exact(lake)


def test_an_outage_longer_than_wal_sender_timeout_keeps_the_stream_and_shows_as_lag(
    source, lake, pipeline, bank, store
):
    source.execute(f"alter database {source.name} set wal_sender_timeout = '3s'")
    worker = pipeline.start_synced()
    sender = source.slot("active_pid")
    with bank.busy(), store.holding(lambda _: True):
        worker.wait(lambda: (worker.status()["lagSeconds"] or 0) >= 5, "the lag to show")
        assert source.slot("active_pid") == sender
        assert worker.get("/healthz")[0] == 200
    worker.wait_synced()
    worker.wait(lambda: worker.status()["lagSeconds"] <= 1, "the lag to fall")
    bank.assert_exact(lake)
