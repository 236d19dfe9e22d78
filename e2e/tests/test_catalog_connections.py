"""The connections to a catalog in PostgreSQL."""

import pytest

from harness import Source, assert_mirrors
from harness.catalogs import CatalogLake

IDLE = "from pg_stat_activity where datname = current_database() and application_name = 'tailrace' and state = 'idle'"


def assert_reconnects(source, pipeline, catalog):
    source.execute("create table t (id int primary key)")
    worker = pipeline.start_synced()
    for row in range(3):
        worker.wait(lambda: catalog.value(f"select count(pg_terminate_backend(pid, 10000)) {IDLE}"), "a connection")
        source.execute("insert into t values (%s)", row)
        worker.wait_synced()
    # One may be ended just as it is taken up, which is a fault.
    assert worker.metric("faults_total") < 3


@pytest.mark.parametrize("lake", ["ducklake-postgres"], indirect=True)
def test_a_ducklake_connects_again(source, lake, pipeline):
    assert_reconnects(source, pipeline, lake.catalog)
    assert_mirrors(source, lake)


class TestIceberg:
    @pytest.fixture
    def lake(self, tmp_path):
        lake = CatalogLake(tmp_path / "warehouse")
        lake.catalog = {"sql": {"uriSecretRef": {"name": "catalog", "key": "uri"}}}
        return lake

    def test_a_sql_catalog_connects_again(self, postgres, source, lake, pipeline):
        with Source(postgres) as catalog:
            uri = catalog.uri(f"postgres:{postgres.password}")
            pipeline.secrets["catalog"] = {"uri": uri}
            assert_reconnects(source, pipeline, catalog)
            client = lake.open_catalog(uri=uri.replace("postgresql:", "postgresql+psycopg2:"))
            assert_mirrors(source, lake, ["t"])
            client.close()
