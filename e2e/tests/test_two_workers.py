"""Two workers of one pipeline, as after a node is cut off."""

import pytest


def test_a_second_worker_waits_for_the_slot_and_takes_over(source, lake, pipeline, bank):
    first = pipeline.start_synced()
    sender = source.slot("active_pid")
    with bank.busy():
        pipeline.state_dir = pipeline.folder / "second-state"
        second = pipeline.start()
        assert second.wait_fault("SlotInUse")["class"] == "Retry"
        first.wait_synced()
        assert source.slot("active_pid") == sender
        first.kill()
        second.wait_synced()
    second.wait_synced()
    assert second.copied_rows() == 0
    bank.assert_exact(lake)


@pytest.mark.parametrize("frozen_at", [".parquet", ".metadata.json", "version-hint"])
def test_a_stale_worker_that_thaws_cannot_commit(frozen_at, source, lake, pipeline, bank, store):
    stale = pipeline.start_synced()
    with store.holding(lambda request: request.writes and frozen_at in request.path, times=1) as held:
        bank.transfer(5)
        stale.wait(lambda: held, "its commit")
        stale.freeze()
        source.slot("pg_terminate_backend(active_pid)")
        pipeline.state_dir = pipeline.folder / "second-state"
        successor = pipeline.start()
        for _ in range(2):
            bank.transfer(5)
            successor.wait_synced()
    stale.thaw()
    stale.wait_fault("Fenced", "SlotInUse")
    bank.transfer(5)
    successor.wait_synced()
    bank.assert_exact(lake)

    successor.kill()
    bank.transfer(5)
    stale.wait_synced()
    bank.assert_exact(lake)


def test_two_workers_that_start_together_make_one_copy_of_the_source(source, lake, pipeline, bank):
    with bank.busy():
        first = pipeline.start()
        pipeline.state_dir = pipeline.folder / "second-state"
        second = pipeline.start()
        first.wait(lambda: "Streaming" in (first.status().get("phase"), second.status().get("phase")), "a copy")
    position = source.mark()
    first.wait(lambda: first.has_synced(position) or second.has_synced(position), "either to sync")
    assert first.running and second.running
    bank.assert_exact(lake)
