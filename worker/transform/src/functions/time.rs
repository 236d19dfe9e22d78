//! Functions of dates and times. The session's time zone is UTC.

use arrow::array::timezone::Tz;
use chrono::{Datelike, NaiveDateTime, Offset, TimeZone};
use tailrace_change::Fault;

use super::{Call, Found};
use crate::calendar::{DAY, HOUR, MINUTE, OUT_OF_RANGE, SECOND, checked_day, civil, day_of};
use crate::cast::cast;
use crate::cells::{Outcome, doubles, intervals, longs, map, pairs};
use crate::number::Number;
use crate::term::Term;
use crate::types::Digits;
use crate::types::Type::{self, Date, Double, Int, Text, Timestamp, TimestampTz};
use crate::{refuse, unsupported};

/// The time zone rules that are built in stop at the start of 2100.
const END_OF_ZONE_RULES: i64 = 4_102_444_800 * SECOND;

pub fn call(call: &Call) -> Found {
    // A date goes to the zoned twin of a function, as in PostgreSQL.
    let instant = |index: usize| if call.type_of(index) == Timestamp { Timestamp } else { TimestampTz };
    match call.name {
        "extract" => extract(call),
        "date_part" => cast(extract(call)?, Double),
        "date_trunc" => truncate(&call.typed(&[Text, instant(1)])?),
        "timezone" => in_zone(&call.typed(&[Text, instant(1)])?),
        "to_char" => to_char(&call.typed(&[instant(0), Text])?),
        "date" if call.arguments.len() == 1 => cast(call.arguments[0].clone(), Date),
        "make_date" => Term::apply(Date, &call.typed(&[Int; 3])?, |a| {
            map(pairs(longs(&a[0]), pairs(longs(&a[1]), longs(&a[2]))), |(year, (month, day))| {
                let day = day_of(year + i64::from(year < 0), month, day).filter(|_| year != 0);
                checked_day(day.ok_or("there is no such date")?)
            })
        }),
        "to_timestamp" => Term::apply(TimestampTz, &call.typed(&[Double])?, |a| {
            // PostgreSQL counts from 2000, and that shows in how it rounds.
            const YEAR_2000: i64 = 946_684_800;
            map(doubles(&a[0]), |seconds| {
                let micros = ((seconds - YEAR_2000 as f64) * 1e6).round_ties_even() as i64;
                let micros = micros.checked_add(YEAR_2000 * SECOND).filter(|_| seconds.is_finite());
                micros.filter(|micros| checked_day(micros.div_euclid(DAY)).is_ok()).ok_or(OUT_OF_RANGE)
            })
        }),
        _ => return Ok(None),
    }
    .map(Some)
}

fn unit(term: &Term) -> Result<String, Fault> {
    let unit = term.constant_text("the unit of time")?.to_ascii_lowercase();
    Ok(unit.strip_suffix('s').unwrap_or(&unit).to_owned())
}

/// There is no year 0: 1 BC is -1.
fn signed_year(year: i32) -> i64 {
    i64::from(year) - i64::from(year <= 0)
}

/// Reads a field of an instant in microseconds.
type Field = fn(i64) -> Outcome<i64>;

fn extract(call: &Call) -> Result<Term, Fault> {
    let [name, source] = call.arguments.as_slice() else { return Err(call.mismatch("text, timestamp")) };
    let (unit, ty) = (unit(name)?, source.ty);
    let of_day = ty.is_instant();
    let of_clock = matches!(ty, Timestamp | TimestampTz | Type::Time);
    let (whole, scale, field): (u8, u8, Field) = match unit.as_str() {
        "epoch" if ty == Type::Interval => {
            return Term::apply(Type::Numeric(Digits::fixed(18, 6)), &call.arguments[1..], |a| {
                map(intervals(&a[0]), |x| Ok(Number::new(x.epoch(), 6)))
            });
        }
        "day" if ty == Type::Interval => {
            return Term::apply(Type::Numeric(Int.digits()), &call.arguments[1..], |a| {
                map(intervals(&a[0]), |x| Ok(Number::new(x.days, 0)))
            });
        }
        "epoch" if ty == Date => (13, 0, |x| Ok(x / SECOND)),
        "epoch" if of_clock => (13, 6, Ok),
        "year" if of_day => (6, 0, |x| Ok(signed_year(civil(x)?.year()))),
        "isoyear" if of_day => (6, 0, |x| Ok(signed_year(civil(x)?.iso_week().year()))),
        "quarter" if of_day => (2, 0, |x| Ok((civil(x)?.month0() / 3 + 1).into())),
        "month" if of_day => (2, 0, |x| Ok(civil(x)?.month().into())),
        "week" if of_day => (2, 0, |x| Ok(civil(x)?.iso_week().week().into())),
        "day" if of_day => (2, 0, |x| Ok(civil(x)?.day().into())),
        "doy" if of_day => (3, 0, |x| Ok(civil(x)?.ordinal().into())),
        "dow" if of_day => (2, 0, |x| Ok(civil(x)?.weekday().num_days_from_sunday().into())),
        "isodow" if of_day => (2, 0, |x| Ok(civil(x)?.weekday().number_from_monday().into())),
        "hour" if ty == Type::Time => (2, 0, |x| Ok(x / HOUR)),
        "hour" if of_clock => (2, 0, |x| Ok(x.rem_euclid(DAY) / HOUR)),
        "minute" if of_clock => (2, 0, |x| Ok(x.rem_euclid(HOUR) / MINUTE)),
        "second" if of_clock => (2, 6, |x| Ok(x.rem_euclid(MINUTE))),
        "millisecond" if of_clock => (5, 3, |x| Ok(x.rem_euclid(MINUTE))),
        "microsecond" if of_clock => (8, 0, |x| Ok(x.rem_euclid(MINUTE))),
        _ => return Err(unsupported(format!("extracting {unit} from {ty}"))),
    };
    let source = if ty == Date { cast(source.clone(), Timestamp)? } else { source.clone() };
    Term::apply(Type::Numeric(Digits::fixed(whole, scale)), &[source], move |a| {
        map(longs(&a[0]), |x| Ok(Number::new(field(x)?, scale)))
    })
}

fn truncate(arguments: &[Term]) -> Result<Term, Fault> {
    fn floor(instant: i64, step: i64) -> Outcome<i64> {
        instant.checked_sub(instant.rem_euclid(step)).ok_or(OUT_OF_RANGE)
    }
    fn months(instant: i64, step: u32) -> Outcome<i64> {
        let date = civil(instant)?;
        Ok(day_of(date.year().into(), (date.month0() / step * step + 1).into(), 1).ok_or(OUT_OF_RANGE)? * DAY)
    }
    let start: Field = match unit(&arguments[0])?.as_str() {
        "year" => |x| months(x, 12),
        "quarter" => |x| months(x, 3),
        "month" => |x| months(x, 1),
        "week" => |x| Ok(floor(x, DAY)? - i64::from(civil(x)?.weekday().num_days_from_monday()) * DAY),
        "day" => |x| floor(x, DAY),
        "hour" => |x| floor(x, HOUR),
        "minute" => |x| floor(x, MINUTE),
        "second" => |x| floor(x, SECOND),
        "millisecond" => |x| floor(x, 1000),
        other => return Err(unsupported(format!("the unit {other} of date_trunc()"))),
    };
    Term::apply(arguments[1].ty, &arguments[1..], move |a| map(longs(&a[0]), start))
}

/// AT TIME ZONE. Offsets and abbreviations are refused: PostgreSQL reads `+02` there as west of Greenwich.
fn in_zone(arguments: &[Term]) -> Result<Term, Fault> {
    let name = arguments[0].constant_text("the time zone")?;
    let to_local = arguments[1].ty == TimestampTz;
    let ty = if to_local { Timestamp } else { TimestampTz };
    if name.eq_ignore_ascii_case("utc") {
        return Ok(arguments[1].clone().retyped(ty));
    }
    let zone = name.parse::<Tz>().ok().filter(|_| name.contains('/')).ok_or_else(|| {
        refuse(format!("the time zone {name} is not known"), "use UTC or a name such as Europe/Berlin")
    })?;
    let offset = move |instant: i64| -> Outcome<i64> {
        if instant >= END_OF_ZONE_RULES {
            return Err("time zone rules are known only up to 2099");
        }
        Ok(i64::from(zone.offset_from_utc_datetime(&civil(instant)?).fix().local_minus_utc()) * SECOND)
    };
    Term::apply(ty, &arguments[1..], move |a| {
        map(longs(&a[0]), |x| {
            if to_local {
                return Ok(x + offset(x)?);
            }
            // A repeated hour takes the offset after the change, and a skipped hour the one before it.
            let (before, after) = (offset(x.saturating_sub(DAY))?, offset(x.saturating_add(DAY))?);
            Ok(x - if offset(x - after)? == after { after } else { before })
        })
    })
}

type Pattern = (&'static str, fn(NaiveDateTime) -> String);

/// A pattern stands before those that it starts with.
const PATTERNS: [Pattern; 17] = [
    ("YYYY", |t| format!("{:04}", t.year_ce().1)),
    ("YY", |t| format!("{:02}", t.year_ce().1 % 100)),
    ("IYYY", |t| format!("{:04}", signed_year(t.iso_week().year()).abs())),
    ("IW", |t| t.format("%V").to_string()),
    ("Q", |t| (t.month0() / 3 + 1).to_string()),
    ("MM", |t| t.format("%m").to_string()),
    ("Month", |t| format!("{:9}", t.format("%B").to_string())),
    ("Mon", |t| t.format("%b").to_string()),
    ("DDD", |t| t.format("%j").to_string()),
    ("DD", |t| t.format("%d").to_string()),
    ("Dy", |t| t.format("%a").to_string()),
    ("HH24", |t| t.format("%H").to_string()),
    ("MI", |t| t.format("%M").to_string()),
    ("SSSS", |t| (t.and_utc().timestamp().rem_euclid(86_400)).to_string()),
    ("SS", |t| t.format("%S").to_string()),
    ("MS", |t| t.format("%3f").to_string()),
    ("US", |t| t.format("%6f").to_string()),
];

fn to_char(arguments: &[Term]) -> Result<Term, Fault> {
    let mut pieces = Vec::new();
    let mut rest = arguments[1].constant_text("the format")?;
    while let Some(first) = rest.chars().next() {
        let quoted = rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        let pattern = PATTERNS.iter().find(|(pattern, _)| rest.starts_with(pattern));
        let (piece, after) = match (pattern, quoted) {
            (Some((pattern, print)), _) => (Ok(*print), &rest[pattern.len()..]),
            (_, Some((text, after))) if !text.contains('\\') => (Err(text.to_owned()), after),
            _ if " -/:._T".contains(first) && !rest.starts_with("TM") => (Err(first.to_string()), &rest[1..]),
            _ => return Err(unsupported(format!("the pattern {rest} of to_char()"))),
        };
        pieces.push(piece);
        rest = after;
    }
    Term::apply(Text, &arguments[..1], move |a| {
        map(longs(&a[0]), |x| {
            let instant = civil(x)?;
            let text: String = pieces
                .iter()
                .map(|piece| piece.clone().map_or_else(|text| text, |print| print(instant)))
                .collect();
            Ok(Some(text).filter(|_| !pieces.is_empty()))
        })
    })
}
