-- The rows on which expressions.txt is evaluated: ordinary values, then the edges of each type.
create type mood as enum ('sad', 'glad');
create domain price as numeric;
create table samples (
    id int primary key, small smallint, i int, big bigint, money numeric(12, 2), free price, r4 real, f8 float8,
    flag boolean, s text collate "C.utf8", t varchar(40) collate "C.utf8", code char(5), mood mood,
    day date, clock time, ts timestamp, tz timestamptz, span interval,
    doc jsonb, raw json, u uuid, bin bytea, nums int[], words text[]
);
alter table samples replica identity full;
insert into samples values
    (1, 1, 7, 10, 120.50, 3.14159, 1.5, 2.5, true, ' Alice Zhang ', '42', 'ab', 'sad',
     '2026-07-18', '09:30:15.25', '2026-07-18 09:00:00', '2026-07-18 23:30:00+02', '1 day 02:03:04',
     '{"a": {"b": [1, 2.50, "x"]}, "n": 5, "s": "é\"q"}', '{"n": 1, "n":  2, "a": {"b":[1e2]}}',
     'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\xdeadbeef', '{1,2,3}', '{a,b}'),
    (2, -3, -7, -3, -0.05, -2.5, -0.25, -3.5, false, 'a,b,,c', ' -1.5e2 ', 'abcde', 'glad',
     '2024-02-29', '00:00', '2024-01-31 23:59:59.999999', '2024-03-31 01:30:00+00', '-1 year -2 mons +3 days -00:00:00.5',
     '[1, "two", null, {"n": true}]', '[ 1, "two" ]',
     '00000000-0000-0000-0000-000000000000', '', '{}', '{}'),
    (3, 0, 0, 0, 0, 0.000, 0, '-0', null, '', '', '', null,
     '1970-01-01', '23:59:59.999999', '1969-12-31 23:59:59.5', '2024-10-27 00:30:00+00', '0',
     '{}', 'null', null, '\x00', '{null,2}', '{"x y",null}'),
    (4, 2, 3, 4000000000, 2.50, 1000000, 1e10, 1e15, true, 'Straße ÉCOLE 日本 😀', '2026-03-29 02:30:00+01', ' a b', 'sad',
     '2021-01-03', '12:00', '2024-10-27 02:30:00', '1999-12-31 23:59:59.000001+00', '14 mons',
     '{"n": "12", "a": null, "s": true}', '"text"', null, decode(repeat('ab', 57), 'hex'), '{2}', '{é}'),
    (5, 32767, 2147483647, 9223372036854775807, 9999999999.99, 123456789012345678901234567.891, 3e38, 1.7e308,
     false, '100%_x\y', 'yes', 'A', 'glad',
     '9999-12-31', '01:02:03', '2024-03-31 02:30:00', '2037-06-01 12:00:00+00', '100000 hours',
     '{"n": 1e3, "s": [[]]}', '{"s": "\u00e9\n"}', null, decode(repeat('01', 100), 'hex'), '{2147483647}', null),
    (6, -32768, -2147483648, -9223372036854775808, -9999999999.99, 0.00000001, 1e-40, 5e-324,
     true, E'line\nbreak\t', '9223372036854775808', 'zz ', 'sad',
     '0001-01-01', '13:14', '0001-01-01 00:00:00', '1975-01-01 00:00:00+00', '-3 days',
     '"just text"', '1.0', null, null, null, null),
    (7, 5, 2, 3, 0.01, 2.5, 'NaN', 'NaN', null, 'o''neil mc-donald 3rd', 'NaN x', null, null,
     '2020-12-31', null, '2000-02-29 12:00:00.000123', null, '1 mon -1 day', 'null', null, null, null, null, null),
    (8, 10, -1, -1, 1234.56, 0.5, '-Infinity', 'Infinity', null, 'ab', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'ab', null,
     null, null, null, null, null, '12.5', null, null, null, null, null);
insert into samples (id) values (9);
insert into samples (id, small, i, big, money, free, r4, f8, s, t, day, ts, tz)
select n, (h % 40)::smallint, (h % 100000)::int, h * 7919, h % 10000000 / 100.0, round(h / 977.0, n % 9), h / 1000.0,
       h / 3e4, left(md5(n::text), n % 12), (h % 1000 / 8.0)::float8::text, date '2000-01-01' + (h % 20000)::int,
       timestamp '2000-01-01' + h % 1000000000 * interval '1.000003 s',
       timestamptz '2010-01-01+00' + h % 800000000 * interval '1 s'
from generate_series(10, 30) n, lateral (select ('x' || left(md5(n::text), 8))::bit(32)::int::bigint) seeded(h);
