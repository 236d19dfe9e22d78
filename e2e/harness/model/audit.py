"""The source's own account of its changes, which triggers write."""

from collections.abc import Iterator
from typing import Any

import psycopg

from .steps import Change, Row
from .table import Table

# hstore spells each value with its type's output function.
INSTALL = """create extension hstore;
    create unlogged table audit (number bigserial, name text, operation text, old json, new json);
    create function audit() returns trigger language plpgsql as $$ begin
        insert into audit (name, operation, old, new) values (tg_argv[0], initcap(tg_op),
            case when tg_op in ('UPDATE', 'DELETE') then hstore_to_json(hstore(old)) end,
            case when tg_op in ('UPDATE', 'INSERT') then hstore_to_json(hstore(new)) end);
        return null;
    end $$"""


def watch(name: str) -> str:
    call = f"execute function audit('{name}')"
    return f"""create trigger of_rows after insert or update or delete on {name} for each row {call};
        create trigger of_truncates after truncate on {name} {call}"""


def unwatch(name: str) -> str:
    return f"drop trigger of_rows on {name}; drop trigger of_truncates on {name}"


def take(session: psycopg.Connection[Any], tables: dict[str, Table]) -> Iterator[tuple[str, Change]]:
    """The changes since the last call, each with its table's name."""
    taken = "with taken as (delete from audit returning *) select name, operation, old, new from taken order by number"
    for name, operation, *images in session.execute(taken).fetchall():
        old, new = (image and tables[name].row_of(image) for image in images)
        yield name, Change(operation, old, new)


def rows_of(session: psycopg.Connection[Any], table: Table) -> list[Row]:
    return [table.row_of(row) for (row,) in session.execute(f"select hstore_to_json(hstore(t)) from {table.name} t")]
