"""Checks the servers and readers: eval "$(services.sh env)"; "$TESTBED_PYTHON" -m pytest smoke_test.py"""

import uuid
from concurrent.futures import ThreadPoolExecutor
from os import environ as env

import boto3
import duckdb
import pika
import psycopg
import pyarrow as pa
import pytest
from botocore.exceptions import ClientError
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import CommitFailedException

ROWS = pa.table({"id": [1, 2, 3]})
S3 = {
    "s3.endpoint": env["AWS_ENDPOINT_URL"],
    "s3.access-key-id": env["AWS_ACCESS_KEY_ID"],
    "s3.secret-access-key": env["AWS_SECRET_ACCESS_KEY"],
    "s3.region": env["AWS_REGION"],
}


@pytest.fixture
def name():
    return f"smoke_{uuid.uuid4().hex[:8]}"


@pytest.fixture
def duck():
    db = duckdb.connect(
        config={"extension_directory": env["DUCKDB_EXTENSION_DIRECTORY"], "autoinstall_known_extensions": False}
    )
    db.execute("LOAD httpfs; LOAD avro; LOAD iceberg; LOAD postgres_scanner; LOAD sqlite_scanner; LOAD ducklake")
    db.execute(f"""CREATE SECRET (TYPE s3, URL_STYLE 'path', USE_SSL false, REGION '{env["AWS_REGION"]}',
        ENDPOINT '{env["AWS_ENDPOINT_URL"].removeprefix("http://")}',
        KEY_ID '{env["AWS_ACCESS_KEY_ID"]}', SECRET '{env["AWS_SECRET_ACCESS_KEY"]}')""")
    return db


def test_postgres_has_tls_scram_and_logical_slots(name):
    with psycopg.connect(
        sslmode="verify-full", sslrootcert=env["PG_CA_CERT"], channel_binding="require", autocommit=True
    ) as db:
        db.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput', true)", [name])


def test_s3_honours_if_none_match(name):
    s3 = boto3.client(
        "s3",
        endpoint_url=env["AWS_ENDPOINT_URL"],
        region_name=env["AWS_REGION"],
        aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
    )
    s3.put_object(Bucket="lake", Key=name, Body=b"first", IfNoneMatch="*")
    with pytest.raises(ClientError, match="PreconditionFailed"):
        s3.put_object(Bucket="lake", Key=name, Body=b"second", IfNoneMatch="*")


def test_duckdb_reads_what_pyiceberg_wrote(name, duck, tmp_path):
    catalog = load_catalog("sql", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse="s3://lake/iceberg", **S3)
    catalog.create_namespace(name)
    table = catalog.create_table((name, "t"), ROWS.schema)
    table.append(ROWS)
    assert duck.execute("SELECT sum(id) FROM iceberg_scan(?)", [table.metadata_location]).fetchone() == (6,)


def test_ducklake_on_postgres_and_s3(name, duck):
    duck.execute(f"""ATTACH 'ducklake:postgres:dbname=postgres' AS lake
        (DATA_PATH 's3://lake/{name}/', METADATA_SCHEMA '{name}', DATA_INLINING_ROW_LIMIT 0)""")
    duck.execute("CREATE TABLE lake.t AS SELECT range AS id FROM range(4)")
    assert duck.execute("SELECT sum(id) FROM lake.t").fetchone() == (6,)
    assert duck.execute(f"SELECT count(*) FROM 's3://lake/{name}/**/*.parquet'").fetchone() == (4,)


@pytest.mark.skipif("ICEBERG_REST_URI" not in env, reason="the catalog is not up")
def test_rest_catalog_keeps_every_acknowledged_commit(name):
    catalog = load_catalog(
        "rest",
        uri=env["ICEBERG_REST_URI"],
        warehouse=env["ICEBERG_REST_WAREHOUSE"],
        credential=env["ICEBERG_REST_CREDENTIAL"],
        **{"oauth2-server-uri": env["ICEBERG_REST_URI"] + "/v1/oauth/tokens"},
        **S3,
    )
    catalog.create_namespace(name)
    catalog.create_table((name, "t"), ROWS.schema)

    def append(_):
        try:
            catalog.load_table((name, "t")).append(ROWS)
        except CommitFailedException:
            return 0
        return len(ROWS)

    with ThreadPoolExecutor(6) as pool:
        acknowledged = sum(pool.map(append, range(24)))
    assert len(catalog.load_table((name, "t")).scan().to_arrow()) == acknowledged > 0


@pytest.mark.skipif("AMQP_URL" not in env, reason="RabbitMQ is not up")
def test_rabbitmq_confirms_a_publish(name):
    with pika.BlockingConnection(pika.URLParameters(env["AMQP_URL"])) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare(name, exclusive=True)
        channel.basic_publish("", name, b"hello", mandatory=True)
        assert channel.basic_get(name, auto_ack=True)[2] == b"hello"
