"""The tables that are measured, and the changes made to them."""

from dataclasses import dataclass

from harness import Source


@dataclass(frozen=True)
class Table:
    name: str
    # Beside `id`: each column's definition, and its value for the row `g`.
    columns: dict[str, str]
    update: str
    # The primary key, and its value in the row with an `id`.
    key: str = "id"
    key_value: str = "{}"

    def where(self, id: str) -> str:
        return f"where {self.key} = {self.key_value.format(id)}"

    def create(self, source: Source, rows: int) -> None:
        source.execute(f"create table {self.name} (id bigint, {', '.join(self.columns)})")
        source.execute(self.insert(1, rows))
        source.script(f"alter table {self.name} add primary key ({self.key}); vacuum (freeze, analyze); checkpoint")

    def insert(self, first: int, last: int) -> str:
        values = ", ".join(self.columns.values())
        return f"insert into {self.name} select g, {values} from generate_series({first}::bigint, {last}) g"

    def change(self, source: Source, count: int, per_transaction: int) -> None:
        """60% updates at random keys, 30% inserts and 10% deletes at random keys, each of exactly one row."""
        source.execute(f"""do $$
            declare top bigint := (select max(id) from {self.name}); g bigint := top;
            begin
                perform setseed(1.0 / top);
                for step in 1..{count} loop
                    loop
                        declare chosen bigint := 1 + floor(random() * top);
                        begin
                            if step % 10 < 6 then update {self.name} set {self.update} {self.where("chosen")};
                            elsif step % 10 = 6 then delete from {self.name} {self.where("chosen")};
                            else g := g + 1; insert into {self.name} values (g, {", ".join(self.columns.values())});
                            end if;
                        end;
                        exit when found;
                    end loop;
                    if step % {per_transaction} = 0 then commit; end if;
                end loop;
            end $$""")
        source.script("checkpoint")


_MOMENT = "timestamp '2024-01-01' + (g * 7919 % 31536000) * interval '1.000001 second'"
_STATUS = "(array['pending', 'paid', 'shipped', 'returned'])[1 + g % 4]"
_AMOUNT = "g * 7919 % 1000000 / 100.0"

NARROW = Table(
    "narrow",
    {"account int": "g % 100000", "balance bigint": "g * 7919 % 1000003", "active boolean": "g % 3 = 0"},
    update="balance = balance + 1",
)
# The key index's worst case: keys in no order, that have nothing in common.
SCATTERED = Table(
    "scattered", NARROW.columns | {"ref uuid": "md5(g::text)::uuid"}, NARROW.update, "ref", "md5({}::text)::uuid"
)
WIDE = Table(
    "wide",
    {
        "customer int": "g % 100000",
        "name text": "'Customer ' || g % 100000",
        "status varchar(16)": _STATUS,
        "note text": "md5(g::text) || ' was noted on the order, by hand, at the counter'",
        "amount numeric(12, 2)": _AMOUNT,
        "rate numeric(8, 5)": "g % 997 / 1000.0",
        "created_at timestamptz": _MOMENT,
        "updated_at timestamp": _MOMENT,
        "detail jsonb": "jsonb_build_object('sku', 'S' || g % 5000, 'quantity', g % 9, 'gift', g % 2 = 0)",
    },
    update="amount = amount + 1, updated_at = updated_at + interval '1 hour'",
)
# The table of examples/orders.sql.
ORDERS = Table(
    "customer_orders",
    {
        "customer_name varchar(64)": "' Customer ' || g % 100000 || ' '",
        "amount numeric(10, 2)": _AMOUNT,
        "status varchar(16)": _STATUS,
        "updated_at timestamp": _MOMENT,
    },
    update="amount = amount + 1, status = 'paid'",
)
