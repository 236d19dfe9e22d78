"""`partitionBy` and `properties`."""

import pyarrow.parquet as pq

from harness import assert_mirrors

EVENTS = """create table events (id bigint primary key, at timestamptz, day date, kind text, amount numeric(8, 2));
    insert into events select g, timestamptz '1969-12-31 22:30+00' + g * g * interval '37 hours', date '1969-12-30' + g,
        'kind/' || g % 3 || ' é', g * 7.77 - 30 from generate_series(0, 7) g;
    insert into events (id) values (-1)"""
TERMS = [
    *["kind", "day", "year(at)", "month(day)", "day(at)", "hour(at)"],
    *["bucket(4, id)", "bucket(3, kind)", "truncate(3, id)", "truncate(6, kind)", "truncate(1000, amount)"],
]


def shape(pipeline, **fields):
    return pipeline.configure(tables=[{"name": "events", **fields}])


def data_files(table):
    return [task.file for task in table.scan().plan_files()]


def parquet(file):
    return pq.ParquetFile(file.file_path.removeprefix("file://"))


def assert_rows_are_in_their_partitions(table):
    """pyiceberg computes each row's partition anew."""
    files = data_files(table)
    assert files
    for file in files:
        rows = parquet(file).read()
        for place, field in enumerate(table.specs()[file.spec_id].fields):
            column = table.schema().find_field(field.source_id)
            values = rows[column.name]
            if column.name in ("at", "day"):
                values = values.cast("int64" if column.name == "at" else "int32")
            computed = set(map(field.transform.transform(column.field_type), values.to_pylist()))
            assert computed == {file.partition[place]}, f"{field} of {file.file_path}"


def test_rows_move_between_and_leave_partitions_of_every_kind(source, lake, pipeline):
    tables = {f"events{index}": term for index, term in enumerate(TERMS)}
    for name in tables:
        source.execute(EVENTS.replace("events", name))
    pipeline.configure(tables=[{"name": name, "partitionBy": [term]} for name, term in tables.items()]).run_once()
    for name in tables:
        source.execute(f"""delete from {name} where id in (1, 2);
            update {name} set at = at + '400 days', day = day + 400, kind = 'moved', amount = -amount
                where id in (0, 3);
            update {name} set id = 40 where id = 4; update {name} set at = null, kind = null where id = 5""")
    pipeline.lose_disk()
    pipeline.run_once()
    assert_mirrors(source, lake)
    for name, term in tables.items():
        table = lake.table(name)
        [field] = table.spec().fields
        assert str(field.transform).split("[")[0] == (term.split("(")[0] if "(" in term else "identity")
        assert_rows_are_in_their_partitions(table)


def test_changing_the_terms_evolves_the_spec_and_copies_nothing(source, lake, pipeline):
    source.execute(EVENTS)
    shape(pipeline, partitionBy=["year(at)"]).run_once()
    for id, terms in enumerate([["kind", "bucket(2, id)"], []]):
        source.execute(f"update events set kind = 'moved' where id = {id}; delete from events where id = {id + 4}")
        worker = shape(pipeline, partitionBy=terms).start_synced()
        assert worker.copied_rows() == 0
        worker.stop()
        assert len(lake.table("events").spec().fields) == len(terms)
        assert_mirrors(source, lake)
    table = lake.table("events")
    assert len({file.spec_id for file in data_files(table)}) == 3
    assert_rows_are_in_their_partitions(table)


def test_a_term_may_name_an_output_or_a_column_of_the_mode(source, lake, pipeline):
    source.execute(EVENTS)
    transform = "select id, upper(kind) as sort from dual"
    shape(pipeline, transform=transform, mode="Changelog", partitionBy=["sort", "_op"]).run_once()
    source.execute("update events set kind = 'new' where id = 1")
    pipeline.run_once()
    table = lake.table("events")
    assert_rows_are_in_their_partitions(table)
    scan = table.scan(row_filter="sort == 'NEW'")
    assert (len(scan.plan_files()), scan.to_arrow()["id"].to_pylist()) == (1, [1])


def test_a_term_that_does_not_fit_the_table_is_refused_by_check(source, lake, pipeline):
    source.execute(EVENTS)
    for term, column in [("day(nope)", "nope"), ("hour(day)", "day"), ("year(kind)", "kind")]:
        checked = shape(pipeline, partitionBy=[term]).call("check", expect=1 if column == "nope" else 2)
        assert "partitionBy" in checked.stdout + checked.stderr and column in checked.stdout + checked.stderr
    assert lake.tables() == []


def test_thousands_of_partitions_fit_a_small_worker(source, lake, pipeline):
    source.execute("""create table events (id int primary key, part int, v text);
        insert into events select g, g % 2000, md5(g::text) from generate_series(1, 20000) g""")
    worker = shape(pipeline, partitionBy=["part"]).start_synced("--memory-limit", "256Mi")
    assert worker.peak_memory() < 256 << 20
    sums = "select count(*), count(distinct part), sum(id) from {}"
    assert lake.sql(sums.format(lake.scan("events"))) == source.query(sums.format("events"))


def test_properties_reach_the_table_and_the_writer(source, lake, pipeline):
    source.execute("""create table events (id int primary key, v text);
        insert into events select g, md5(g::text) || md5((-g)::text) from generate_series(1, 60000) g""")
    target = 1 << 19
    properties = {"write.parquet.compression-codec": "snappy", "write.target-file-size-bytes": str(target), "team": "a"}
    shape(pipeline, properties=properties).run_once()
    table = lake.table("events")
    assert properties.items() <= table.properties.items()
    files = data_files(table)
    assert {parquet(file).metadata.row_group(0).column(1).compression for file in files} == {"SNAPPY"}
    assert len(files) > 3 and max(file.file_size_in_bytes for file in files) < 2 * target

    source.execute("insert into events values (0, 'new')")
    shape(pipeline, properties={"write.parquet.compression-codec": "gzip", "team": "b"}).run_once()
    table = lake.table("events")
    [new] = set(data_files(table)) - set(files)
    assert (table.properties["team"], parquet(new).metadata.row_group(0).column(1).compression) == ("b", "GZIP")
