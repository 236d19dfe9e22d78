"""Rows are found by each kind of key that the index keeps unhashed, in memory and on the scratch disk."""

import pytest

from harness import assert_mirrors

# Each column's type, and its value in the row `g`, which runs through zero.
KEYS = {
    "smallint": ["smallint", "g"],
    "bigint": ["bigint", "g * 9223372036854775::bigint"],
    "date": ["date", "date '1970-01-01' + g"],
    "timestamptz": ["timestamptz", "timestamptz 'epoch' + g * interval '1 microsecond'"],
    "uuid": ["uuid", "md5(g::text)::uuid"],
    "pair": ["int", "g / 10", "bigint", "g % 10"],
}


@pytest.mark.parametrize("identity", ["key", "nullable"])
def test_each_change_meets_the_row_with_its_key(identity, source, lake, pipeline):
    for name, key in KEYS.items():
        names = ", ".join(f"k{n}" for n in range(len(key) // 2))
        columns = ", ".join(f"k{n} {kind}" for n, kind in enumerate(key[::2]))
        source.execute(f"create table by_{name} ({columns})")
        source.execute(f"insert into by_{name} select {', '.join(key[1::2])} from generate_series(-1000, 1000) g")
        if identity == "key":
            source.execute(f"alter table by_{name} add primary key ({names})")
        else:
            source.execute(f"alter table by_{name} replica identity full; insert into by_{name} values (null), (null)")
    worker = pipeline.start_synced()
    copied = worker.copied_rows()
    for step in (3, 5):
        for name in KEYS:
            source.execute(f"update by_{name} set k0 = k0 where (ctid::text::point)[1]::int % 2 = 0 or k0 is null")
            source.execute(f"delete from by_{name} where (ctid::text::point)[1]::int % {step} = 0")
            source.execute(f"delete from by_{name} where ctid = (select min(ctid) from by_{name} where k0 is null)")
        worker.wait_synced()
        assert_mirrors(source, lake)
    assert worker.copied_rows() == copied


def test_an_index_that_outgrows_its_memory_finds_every_row(source, lake, pipeline):
    source.execute("create table t (id uuid primary key, n int)")
    source.execute("insert into t select md5(g::text)::uuid, g from generate_series(1, 300000) g")
    pipeline.run_once()
    source.execute("update t set n = -n where n % 50 = 0; delete from t where n % 7 = 0 and n < 70000")
    worker = pipeline.start("--memory-limit", "64Mi")
    worker.wait_synced()
    assert worker.copied_rows() == 0
    assert_mirrors(source, lake)
