"""The worker, its disk and the servers die; nothing is lost or doubled."""

import random
from pathlib import Path

import pytest

from harness import S3, IcebergLake, Pipeline, assert_mirrors, parse_lsn

COMMIT_POINTS = ["before-commit", "table-committed", "after-commit", "before-ack"]


@pytest.mark.parametrize("point", ["copy-chunk-written", *COMMIT_POINTS])
def test_a_crash_at_each_step_of_copy_and_stream_loses_and_doubles_nothing(point, lake, pipeline, bank):
    with bank.busy():
        pipeline.start(failpoints=f"{point}=panic").wait_crash()
        pipeline.run_once()
        for passes in (0, 2) if point in COMMIT_POINTS else ():
            pipeline.start(failpoints=f"{point}={passes}*off->panic").wait_crash()
            pipeline.lose_disk()
    assert pipeline.start_synced().copied_rows() == 0
    bank.assert_exact(lake)


def test_kill_9_between_any_two_requests_to_the_store_loses_and_doubles_nothing(lake, pipeline, bank, store):
    choices = random.Random(3)
    with bank.busy():
        for writes in sorted(choices.sample(range(40), 8)):
            countdown = iter([False] * writes)
            with store.holding(lambda request, countdown=countdown: request.writes and next(countdown, True)) as held:
                worker = pipeline.start()
                worker.wait(lambda held=held: held, f"write {writes}")
                worker.kill()
    pipeline.run_once()
    bank.assert_exact(lake)


@pytest.mark.parametrize("point", ["before-commit", "before-ack"])
def test_rows_that_share_a_position_land_once_around_a_longer_transaction(point, own_postgres, source, lake, pipeline):
    source.execute("create table t (n int); alter table t replica identity full")
    pipeline.run_once()
    with source.connect() as longer:
        longer.execute("begin; insert into t values (-1)")
        before_load = source.mark()
        source.run("psql", "-Xc", "copy t from stdin", stdin="7\n" * 3000)
        pipeline.start(failpoints=f"{point}=panic").wait_crash()
        acknowledged = parse_lsn(source.slot("confirmed_flush_lsn::text"))
        assert acknowledged <= parse_lsn(before_load) or len(lake.rows("t")) == 3000
        longer.execute("insert into t values (-2); commit")
    pipeline.start(failpoints=f"{point}=panic").wait_crash()
    pipeline.run_once()
    assert_mirrors(source, lake)


def test_the_worker_outlives_a_restart_and_a_crash_of_postgres(own_postgres, source, lake, pipeline, bank):
    worker = pipeline.start_synced()
    with bank.busy():
        for interrupt in (own_postgres.restart, lambda: (own_postgres.crash(), own_postgres.start())):
            worker.wait_synced()
            interrupt()
            source.disconnect()
            worker.wait_synced()
    worker.wait_synced()
    assert worker.metric("faults_total") >= 2 and worker.copied_rows() < 300
    bank.assert_exact(lake)


def test_the_worker_outlives_a_restart_of_s3(source, bank, tmp_path):
    with S3() as s3, Pipeline(source, lake := IcebergLake("warehouse", s3), tmp_path) as pipeline:
        worker = pipeline.start_synced()
        s3.kill()
        bank.transfer(20)
        s3.start()
        worker.wait_synced()
        bank.assert_exact(lake)


def test_a_damaged_state_dir_is_only_a_cache(lake, pipeline, bank):
    worker = pipeline.start_synced()
    bank.transfer(10)
    worker.wait_synced()
    worker.kill()
    pipeline.state_dir.mkdir(exist_ok=True)
    for path in [pipeline.state_dir / "stranger", *filter(Path.is_file, pipeline.state_dir.rglob("*"))]:
        path.write_bytes(b"damaged")
    bank.transfer(10)
    pipeline.run_once()
    bank.assert_exact(lake)


def test_a_full_scratch_disk_is_reported_and_loses_nothing(source, lake, pipeline):
    source.execute("create table t (id int primary key, n int); insert into t select generate_series(1, 25000), 0")
    pipeline.configure(source={"copy": {"maxBytesPerSecond": "64Ki", "parallelism": 1}}).state_dir.mkdir()
    # The small disk is mounted for the worker alone, and reached from here through /proc.
    mount = 'mount -t tmpfs -o size=4m tmpfs "$0" && { cat /dev/zero > "$0/filler" 2>&-; exec "$@"; }'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(pipeline.state_dir)]
    worker = pipeline.start(wrapper=wrapper)

    def is_full():
        # The keys that change wait on the disk for as long as their table is being copied.
        source.execute("update t set n = n + 1 where id = 1")
        return "ScratchFull" in worker.log

    worker.wait(is_full, "the full disk")
    assert worker.metric("faults_total") > 0 and "scratch disk" in worker.log
    Path(f"/proc/{worker.process.pid}/root{pipeline.state_dir}/filler").unlink()
    worker.wait_synced()
    assert_mirrors(source, lake)


def test_a_transaction_larger_than_memory_lands_whole_in_one_commit(source, lake, pipeline):
    source.execute("create table t (id int primary key, body text); alter table t alter body set storage plain")
    worker = pipeline.start_synced("--memory-limit", "64Mi")
    before = len(lake.history("t"))
    source.execute("""insert into t select g, repeat(md5(g::text), 200) from generate_series(1, 30000) g;
        update t set body = 'short' where id % 100 = 0; delete from t where id % 100 > 1""")
    worker.wait_synced()
    assert_mirrors(source, lake)
    assert {lake.read_at("t", snapshot).num_rows for snapshot in lake.history("t")[before:]} == {600}
