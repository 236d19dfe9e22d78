"""Every file in cases/: after each block, the lake's tables equal the source's."""

import pytest

from harness import ROOT, assert_mirrors, sql_blocks

every_case = pytest.mark.parametrize("case", sorted((ROOT / "e2e/cases").glob("*.sql")), ids=lambda path: path.stem)


@every_case
@pytest.mark.parametrize("lake", ["iceberg-s3"], indirect=True)
def test_a_running_worker_follows(case, source, lake, pipeline):
    setup, *changes = sql_blocks(case)
    source.script(setup)
    worker = pipeline.start_synced()
    assert_mirrors(source, lake)
    for block in changes:
        source.script(block)
        worker.wait_synced()
        assert_mirrors(source, lake)


@every_case
@pytest.mark.parametrize("lake", ["iceberg-file"], indirect=True)
def test_a_worker_with_an_empty_disk_catches_up_on_each_block_that_it_missed(case, source, lake, pipeline):
    for block in sql_blocks(case):
        source.script(block)
        pipeline.lose_disk()
        pipeline.run_once()
        assert_mirrors(source, lake)


@every_case
@pytest.mark.parametrize("lake", ["iceberg-file"], indirect=True)
def test_a_killed_worker_catches_up_on_all_blocks_at_once(case, source, lake, pipeline):
    setup, *changes = sql_blocks(case)
    source.script(setup)
    pipeline.start_synced().kill()
    source.script("".join(changes))
    pipeline.run_once()
    assert_mirrors(source, lake)
