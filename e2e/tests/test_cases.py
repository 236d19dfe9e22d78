"""Every file in cases/: after each block, the lake's tables equal the source's."""

import pytest

from harness import ROOT, assert_mirrors, sql_blocks

CASES = sorted((ROOT / "e2e/cases").glob("*.sql"))
# `make test-ducklake` runs them all there.
DUCKLAKE_CASES = {
    "array-nulls-and-quoting",
    "drop-and-re-add-column",
    "keyless-duplicate-rows",
    "odd-identifiers",
    "toast-unchanged-on-update",
    "truncate-between-writes",
}


def every_case(iceberg, ducklake=None):
    pairs = [(case, iceberg) for case in CASES]
    pairs += [(case, ducklake) for case in CASES if ducklake and case.stem in DUCKLAKE_CASES]
    return pytest.mark.parametrize(("case", "lake"), pairs, indirect=["lake"], ids=lambda it: getattr(it, "stem", it))


@every_case("iceberg-s3", "ducklake-sqlite")
def test_a_running_worker_follows(case, source, lake, pipeline):
    setup, *changes = sql_blocks(case)
    source.script(setup)
    worker = pipeline.start_synced()
    assert_mirrors(source, lake)
    for block in changes:
        source.script(block)
        worker.wait_synced()
        assert_mirrors(source, lake)


@every_case("iceberg-file", "ducklake-postgres")
def test_a_worker_with_an_empty_disk_catches_up_on_each_block_that_it_missed(case, source, lake, pipeline):
    for block in sql_blocks(case):
        source.script(block)
        pipeline.lose_disk()
        pipeline.run_once()
        assert_mirrors(source, lake)


@every_case("iceberg-file")
def test_a_killed_worker_catches_up_on_all_blocks_at_once(case, source, lake, pipeline):
    setup, *changes = sql_blocks(case)
    source.script(setup)
    pipeline.start_synced().kill()
    source.script("".join(changes))
    pipeline.run_once()
    assert_mirrors(source, lake)
