"""A `money` value counts its currency's smallest unit, and `lc_monetary` says how many of those make one."""

import pytest

from harness import assert_mirrors, assert_table_equals

YEN, DINAR, EURO = "ja_JP.UTF-8", "ar_KW.UTF-8", "de_DE.UTF-8"


def use_locale(source, locale):
    source.execute(f"alter database {source.name} set lc_monetary = '{locale}'")
    source.disconnect()


@pytest.mark.parametrize(("locale", "printed"), [(YEN, "1,500"), (DINAR, "1,500.000")])
def test_money_keeps_its_amount_within_any_type(locale, printed, source, lake, pipeline):
    use_locale(source, locale)
    source.execute("""create domain price as money not null; create type item as (note text, cost money);
        create type band as range (subtype = money);
        create table t (id money primary key, list money[], price price, prices price[], item item, band band);
        create table texts (like t including all)""")

    def insert(amount):
        value = f"({amount})::money"
        row = f"{value}, array[{value}, null], {value}, array[{value}], ('$1.00', {value}), band({value}, null)"
        source.execute(f"insert into t values ({row}); insert into texts values ({row})")

    insert(1500)
    insert(7)
    pipeline.configure(tables=[{"name": "t"}, {"name": "texts", "textColumns": ["id", "list"]}]).run_once()
    insert(-1500)
    source.execute("delete from t where id = 7::money")
    pipeline.run_once()
    assert [printed in str(value) for row in lake.rows("t") for value in row.values()] == [True] * 12
    assert_mirrors(source, lake, ["t"])
    assert_table_equals(lake, "texts", source.rows("select id, list::text, price, prices, item, band from texts"))
    assert "5 rows were also checked" in pipeline.call("verify").stdout


def test_money_keeps_its_amount_in_a_message(source, pipeline, queue):
    use_locale(source, YEN)
    source.execute("create table t (id int primary key, price money); insert into t values (1, 1500)")
    pipeline.run_once()
    source.execute("insert into t values (2, 1500)")
    pipeline.run_once()
    assert [message.json["after"]["price"] for message in queue.take()] == ["￥1,500"] * 2


def test_a_change_of_locale_under_a_running_worker_is_followed(source, lake, pipeline):
    source.execute("""create table t (id int primary key, price money); insert into t values (1, 15);
        create table log (like t including all)""")
    worker = pipeline.configure(tables=[{"name": "t"}, {"name": "log", "mode": "Changelog"}]).start_synced()
    use_locale(source, EURO)
    source.execute("insert into t values (2, 15)")
    worker.wait_synced()
    assert ([row["price"] for row in lake.rows("t")], worker.copied_rows()) == (["$15.00"] * 2, 1)

    use_locale(source, YEN)
    source.execute("insert into t values (3, 1500); insert into log values (3, 1500)")
    worker.wait_synced()
    assert [row["price"] for row in lake.rows("t")] == ["￥1,500"] * 3
    assert {row["price"] for row in lake.rows("log")} - {None} == {"￥1,500"}
