"""The changes that each reader must follow, whatever `deletes` is."""

ENTRY = {"name": "public.events", "partitionBy": ["region", "month(at)"]}

SETUP = """create table events (id int primary key, region text, at timestamptz, amount numeric(8, 2), n int,
        junk text);
    insert into events select g, (array['east', 'a/b c', null])[1 + g % 3], '2024-01-15'::date + g % 2 * 31, g, g, 'x'
    from generate_series(1, 60) g"""

STEPS = [
    """update events set amount = amount + 1 where id % 5 = 0; delete from events where id % 7 = 0;
    update events set region = 'west' where id in (1, 2, 3)""",
    "alter table events rename n to count; alter table events drop junk; alter table events add tags text[]",
    """alter table events alter count type bigint, alter amount type numeric(12, 2);
    update events set count = 1e10, tags = '{a,null}' where id % 11 = 0; delete from events where id < 9""",
]
