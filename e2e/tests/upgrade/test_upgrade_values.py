"""Values that the last release landed wrongly: `verify` finds them, and they are mended."""

import pytest

from harness.proxies import PostgresProxy

PRICES = """create table priced (id int primary key, price money); insert into priced values (1, 1500);
    create table plain (id int primary key); insert into plain values (1)"""


def use_locale(source, locale):
    source.execute(f"alter database {source.name} set lc_monetary = '{locale}'")
    source.disconnect()


@pytest.mark.parametrize(("locale", "wrong"), [("ja_JP.UTF-8", "$15.00"), ("ar_KW.UTF-8", "$15,000.00")])
def test_amounts_in_the_wrong_unit_are_found_and_copied_again(locale, wrong, source, lake, pipeline, released):
    use_locale(source, locale)
    source.execute(PRICES)
    with released():
        pipeline.run_once()
        pipeline.call("verify")
    assert lake.rows("priced") == [{"id": 1, "price": wrong}]
    assert "miscast  price in 1 of 1 sampled rows, as in id=1" in pipeline.call("verify", expect=1).stdout

    worker = pipeline.start_synced()
    assert lake.rows("priced") == [{"id": 1, "price": source.value("select price::text from priced")}]
    assert worker.copied_rows() == 1
    pipeline.call("verify")


def test_amounts_in_the_wrong_unit_are_sent_again(source, pipeline, queue, released):
    use_locale(source, "ja_JP.UTF-8")
    source.execute(PRICES)
    with released():
        pipeline.run_once()
    queue.take()
    pipeline.run_once()
    assert [message.change for message in queue.take()] == [
        ("t", None, None),
        ("r", None, {"id": 1, "price": "￥1,500"}),
    ]


def test_amounts_with_two_decimals_stay_as_they_are(source, lake, pipeline, released):
    use_locale(source, "de_DE.UTF-8")
    source.execute(PRICES)
    with released():
        pipeline.run_once()
    source.execute("insert into priced values (2, 1500)")
    assert pipeline.start_synced().copied_rows() == 0
    assert [row["price"] for row in lake.rows("priced")] == ["$1,500.00", "$1,500.00"]
    pipeline.call("verify")


def test_floats_that_a_proxy_had_rounded_are_found_and_a_resync_mends_them(source, lake, pipeline, released):
    source.execute(f"alter database {source.name} set extra_float_digits = 0")
    source.execute("create table t (id int primary key, x float8)")
    forwarded = ("user", "database", "options", "application_name", "replication")
    with PostgresProxy(source.server.host, source.server.port) as proxy:
        proxy.startup = lambda parameters: {name: value for name, value in parameters.items() if name in forwarded}
        pipeline.configure(source={"uri": source.uri(port=proxy.port)})
        with released():
            pipeline.run_once()
            source.execute("insert into t values (1, 0.1::float8 + 0.2)")
            pipeline.run_once()
        assert lake.rows("t") == [{"id": 1, "x": 0.3}]
        assert "miscast  x in 1 of 1 sampled rows, as in id=1" in pipeline.call("verify", expect=1).stdout

        pipeline.call("resync", "t")
        pipeline.run_once()
        assert lake.rows("t") == [{"id": 1, "x": 0.1 + 0.2}]
        pipeline.call("verify")
