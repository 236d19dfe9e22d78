"""A transform's text follows the collation that PostgreSQL would use, or the transform is refused."""

import pytest

from harness import Pipeline, Source, assert_table_equals

WORDS = ["a", "B", "é", "ÉCOLE d'été", "Straße", "ΟΔΟΣ ᾳ", "İı \u212a", "x²y ٣z", "a\u00a0b\u2003c", "10", "ǅ"]
COLLATIONS = ["default", "C", "C.utf8", "und-x-icu", "pg_c_utf8"]
EXPRESSIONS = [
    "upper({})",
    "lower({})",
    "{} ilike '%école%'",
    "{} ilike '%k'",
    "{} ~* 'é|k'",
    "{} in ('a', 'b')",
    "upper({} || 'é')",
    "upper(coalesce({}, 'é')::varchar(3))",
    "{} collate \"C\" < 'a'",
    "least({}::text collate \"C\", 'b')",
    *(rf"regexp_replace({{}}, '\{letter}', '_', 'g')" for letter in "wdsW"),
    *(f"regexp_replace({{}}, '[[:{name}:]]', '_', 'g')" for name in ("alpha", "upper", "lower")),
]


def transforming(pipeline: Pipeline, transform: str) -> Pipeline:
    return pipeline.configure(tables=[{"name": "t", "transform": transform}])


def create_words(source: Source, columns: list[str]) -> None:
    source.execute(f"create table t (id serial primary key, {', '.join(columns)}); alter table t replica identity full")
    source.execute(
        f"insert into t select n{', w' * len(columns)} from unnest(%s::text[]) with ordinality u(w, n)", WORDS
    )


def test_case_and_classes_follow_the_collation_of_each_column(source, lake, pipeline):
    known = [name for name in COLLATIONS if source.value("select 1 from pg_collation where collname = %s", name)]
    create_words(source, [f'c{n} text collate "{name}"' for n, name in enumerate(known)])
    items = [expression.format(f"c{n}") for n in range(len(known)) for expression in EXPRESSIONS]
    items += [f"initcap(c{n})" for n, name in enumerate(known) if "icu" not in name]
    items += ["upper('é')", "upper(id::text || 'é')", "upper(c0 || c2)", "c1 between 'B' and 'a'", "c0 < c2"]
    transform = f"select id, {', '.join(f'{item} as e{n}' for n, item in enumerate(items))} from t"
    transforming(pipeline, transform).run_once()
    assert_table_equals(lake, "t", source.rows(transform))


@pytest.mark.parametrize(
    ("column", "expression"),
    [
        ('text collate "en-x-icu"', "s{} < 'b'"),
        ('text collate "en-x-icu"', "greatest(s{}, 'b')"),
        ('text collate "en-x-icu"', "initcap(s{})"),
        ('text collate "tr-x-icu"', "upper(s{})"),
        ("text collate loose", "s{} = 'A'"),
        ("text collate loose", "nullif(s{}, 'A')"),
        ("text collate loose", "replace(s{}, 'A', 'x')"),
        ('citext collate "en-x-icu"', "s::text{} >= 'b'"),
    ],
)
def test_a_collation_that_cannot_be_reproduced_is_refused_with_a_fix(source, lake, pipeline, column, expression):
    source.execute("""create extension citext;
        create collation loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)""")
    create_words(source, [f"s {column}"])
    said = transforming(pipeline, f"select id, {expression.format('')} as x").run_to_stall("InvalidTransform")
    assert 'COLLATE "C"' in said and "collation" in said
    mended = f"select id, {expression} as x from t".format(' COLLATE "C"')
    transforming(pipeline, mended).run_once()
    assert_table_equals(lake, "t", source.rows(mended))


def test_text_with_no_collation_of_its_own_has_the_databases(source, lake, pipeline):
    source.disconnect()
    with source.server.connect() as admin:
        admin.execute(f"drop database {source.name}")
        admin.execute(f"create database {source.name} template template0 lc_ctype 'C.utf8'")
    source.execute("""create table t (id int primary key, doc jsonb); insert into t values (1, '{"a": "é"}')""")
    transforming(pipeline, "select id, upper(doc ->> 'a') as x, upper(doc ->> 'a' collate \"C\") as y").run_once()
    assert lake.rows("t") == [{"id": 1, "x": "É", "y": "é"}]


def test_a_column_that_gets_another_collation_is_computed_again(source, lake, pipeline):
    create_words(source, ["s text"])
    transform = "select id, upper(s) as s from t"
    transforming(pipeline, transform).run_once()
    assert_table_equals(lake, "t", source.rows(transform))
    source.execute('alter table t alter s type text collate "und-x-icu"')
    pipeline.run_once()
    assert_table_equals(lake, "t", source.rows(transform))
