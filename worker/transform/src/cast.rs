//! CAST, which rounds where PostgreSQL rounds and fails where it fails.

use datafusion_common::ScalarValue;
use tailrace_change::Fault;

use crate::calendar::{self, DAY};
use crate::cells::{Outcome, binaries, booleans, doubles, intervals, longs, map, numbers, texts};
use crate::interval::Interval;
use crate::number::Number;
use crate::term::Term;
use crate::types::{Digits, MAX_PRECISION, Type};
use crate::{functions, infinity, refuse, text_forms, unsupported};

/// Checks a result, which is `None` if it overflowed 64 bits, against an integer type.
pub fn fit_integer(value: Option<i64>, ty: Type) -> Outcome<i64> {
    match ty {
        Type::SmallInt => value.filter(|&v| i16::try_from(v).is_ok()).ok_or("smallint out of range"),
        Type::Int => value.filter(|&v| i32::try_from(v).is_ok()).ok_or("integer out of range"),
        _ => value.ok_or("bigint out of range"),
    }
}

/// Rounds a result to a floating-point type. Reaching infinity or zero without cause is a failure.
pub fn fit_float(value: f64, ty: Type, may_be_infinite: bool, may_be_zero: bool) -> Outcome<f64> {
    let value = if ty == Type::Float { f64::from(value as f32) } else { value };
    match value {
        _ if value.is_infinite() && !may_be_infinite => Err("value out of range: overflow"),
        0.0 if !may_be_zero => Err("value out of range: underflow"),
        _ => Ok(value),
    }
}

/// An integer if it fits one, and else an exact numeric.
pub fn number_literal(text: &str) -> Result<Term, Fault> {
    match text.parse::<i64>() {
        Ok(value) => {
            Ok(Term::literal(if i32::try_from(value).is_ok() { Type::Int } else { Type::Long }, value))
        }
        Err(_) => cast(Term::literal(Type::Unknown, text), Type::NUMERIC),
    }
}

/// Casts to a type as SQL spells it, such as `NUMERIC(10,2)`.
pub fn to_named(term: Term, spelling: &str) -> Result<Term, Fault> {
    let spelling = spelling.to_ascii_lowercase();
    let unknown = || unsupported(format!("a cast to {spelling}"));
    let (name, modifiers) =
        spelling.strip_suffix(')').and_then(|s| s.split_once('(')).unwrap_or((&spelling, ""));
    let modifiers = modifiers.split_terminator(',').map(|part| part.trim().parse().map_err(|_| unknown()));
    let ty = match (name, modifiers.collect::<Result<Vec<usize>, _>>()?.as_slice()) {
        ("numeric" | "decimal" | "dec", &[precision]) => return to_decimal(term, precision, 0),
        ("numeric" | "decimal" | "dec", &[precision, scale]) => return to_decimal(term, precision, scale),
        ("varchar" | "character varying", &[length]) => {
            let length = number_literal(&length.to_string())?;
            return functions::call("left", vec![cast(term, Type::Text)?, length]);
        }
        (_, [_, ..]) => return Err(unknown()),
        ("boolean" | "bool", _) => Type::Boolean,
        ("smallint" | "int2", _) => Type::SmallInt,
        ("integer" | "int" | "int4", _) => Type::Int,
        ("bigint" | "int8", _) => Type::Long,
        ("numeric" | "decimal" | "dec", _) => Type::NUMERIC,
        ("real" | "float4", _) => Type::Float,
        ("double precision" | "double" | "float8" | "float", _) => Type::Double,
        ("date", _) => Type::Date,
        ("time" | "time without time zone", _) => Type::Time,
        ("timestamp" | "timestamp without time zone", _) => Type::Timestamp,
        ("timestamptz" | "timestamp with time zone", _) => Type::TimestampTz,
        ("interval", _) => Type::Interval,
        ("text" | "varchar" | "character varying" | "string", _) => Type::Text,
        ("json", _) => Type::Json,
        ("jsonb", _) => Type::Jsonb,
        ("uuid", _) => Type::Uuid,
        ("bytea", _) => Type::Binary,
        _ => return Err(unknown()),
    };
    cast(term, ty)
}

fn to_decimal(term: Term, precision: usize, scale: usize) -> Result<Term, Fault> {
    if !(1..=MAX_PRECISION.into()).contains(&precision) || scale > precision {
        return Err(refuse(
            format!("the lake has no numeric({precision},{scale})"),
            format!("use a precision from 1 to {MAX_PRECISION}, and a scale no larger than it"),
        ));
    }
    let (precision, scale) = (precision as u8, scale as u8);
    let ty = Type::Numeric(Digits::fixed(precision - scale, scale));
    if term.ty == ty && term.column.is_some() {
        return Ok(term);
    }
    Term::apply(ty, &[cast(term, Type::NUMERIC)?], move |a| {
        map(numbers(&a[0]), |x| Ok(Number::new(x.to_decimal(precision, scale)?, scale)))
    })
}

/// A cast to a numeric keeps the value's own digits, whichever `to` names.
pub fn cast(term: Term, to: Type) -> Result<Term, Fault> {
    let from = term.ty;
    match (from, to) {
        (Type::Numeric(_), Type::Numeric(_)) => Ok(term),
        _ if from == to => Ok(term),
        (_, Type::Numeric(_)) if term.is_null() => Term::null(Type::Numeric(Digits::fixed(0, 0))),
        _ if term.is_null() => Ok(Term::null(to)?.collated(term.collation)),
        (Type::Padded, Type::Text) => {
            Term::apply(to, &[term], |a| map(texts(&a[0]), |x| Ok(x.trim_end_matches(' '))))
        }
        (Type::Unknown | Type::Enum | Type::Json | Type::Jsonb | Type::Other, Type::Text)
        | (Type::Jsonb, Type::Json)
        | (Type::Unknown, Type::Padded | Type::Enum | Type::Other) => Ok(term.retyped(to)),
        (_, Type::Text) => term.as_landed_text().map_or_else(|| to_text(term), Ok),
        (Type::Unknown | Type::Text | Type::Padded | Type::Other, _) => {
            from_text(term, to).map(with_own_digits)
        }
        (Type::Jsonb, Type::Boolean) | (Type::Json, Type::Jsonb) => from_text(term, to),
        (Type::Jsonb, _) if to.is_number() => cast(from_text(term, Type::NUMERIC)?, to),
        _ if from.is_number() && to.is_number() => between_numbers(term, to).map(with_own_digits),
        (Type::Boolean, Type::Int) => {
            Term::apply(to, &[term], |a| map(booleans(&a[0]), |x| Ok(i64::from(x))))
        }
        (Type::Int, Type::Boolean) => Term::apply(to, &[term], |a| map(longs(&a[0]), |x| Ok(x != 0))),
        (Type::Date, Type::Timestamp | Type::TimestampTz) => Term::apply(to, &[term], |a| {
            map(longs(&a[0]), |day| day.checked_mul(DAY).ok_or(calendar::OUT_OF_RANGE))
        }),
        (Type::Timestamp | Type::TimestampTz, Type::Timestamp | Type::TimestampTz) => Ok(term.retyped(to)),
        (Type::Timestamp | Type::TimestampTz, Type::Date | Type::Time) => {
            Term::apply(to, &[term], move |a| {
                map(longs(&a[0]), |x| {
                    Ok(if to == Type::Date { x.div_euclid(DAY) } else { x.rem_euclid(DAY) })
                })
            })
        }
        _ => Err(no_cast(from, to)),
    }
}

/// A value as PostgreSQL prints it, which for a boolean or a `char(n)` is not what a cast gives.
pub fn printed(term: Term) -> Result<Term, Fault> {
    match term.ty {
        Type::Boolean => {
            Term::apply(Type::Text, &[term], |a| map(booleans(&a[0]), |x| Ok(if x { "t" } else { "f" })))
        }
        _ => cast(term.with_padding(), Type::Text),
    }
}

fn no_cast(from: Type, to: Type) -> Fault {
    unsupported(format!("a cast from {from} to {to}"))
}

/// Narrows the type of a constant numeric to the digits that it has.
fn with_own_digits(term: Term) -> Term {
    let Some(ScalarValue::FixedSizeBinary(_, Some(bytes))) = &term.constant else { return term };
    let number = Number::from_bytes(bytes);
    term.retyped(Type::Numeric(Digits::fixed(number.whole_digits().max(0) as u8, number.scale)))
}

fn between_numbers(term: Term, to: Type) -> Result<Term, Fault> {
    let from = term.ty;
    let to = if matches!(to, Type::Numeric(_)) { Type::Numeric(from.digits()) } else { to };
    if from.converts_to(to) && from.layout() == to.layout() {
        return Ok(term.retyped(to));
    }
    Term::apply(to, &[term], move |a| match (from, to) {
        (Type::Numeric(_), Type::Float | Type::Double) => {
            map(numbers(&a[0]), |x| text_forms::parse_float(&x.to_string(), to))
        }
        (Type::Numeric(_), _) => map(numbers(&a[0]), |x| fit_integer(x.to_long(), to)),
        (Type::Float, Type::Numeric(_)) => map(doubles(&a[0]), |x| Number::from_float(x, 6)),
        (Type::Double, Type::Numeric(_)) => map(doubles(&a[0]), |x| Number::from_float(x, 15)),
        (Type::Double, Type::Float) => map(doubles(&a[0]), |x| fit_float(x, to, x.is_infinite(), x == 0.0)),
        (Type::Float | Type::Double, _) => map(doubles(&a[0]), |x| {
            fit_integer(i64::try_from(x.round_ties_even() as i128).ok().filter(|_| !x.is_nan()), to)
        }),
        (_, Type::Numeric(_)) => map(longs(&a[0]), |x| Ok(Number::new(x, 0))),
        (_, Type::Float) => map(longs(&a[0]), |x| Ok(f64::from(x as f32))),
        (_, Type::Double) => map(longs(&a[0]), |x| Ok(x as f64)),
        _ => map(longs(&a[0]), |x| fit_integer(Some(x), to)),
    })
}

fn to_text(term: Term) -> Result<Term, Fault> {
    let from = term.ty;
    if matches!(from, Type::List(..)) {
        return Err(no_cast(from, Type::Text));
    }
    let instant = move |x| match from {
        Type::Date => calendar::date_text(x),
        _ => calendar::timestamp_text(x, if from == Type::TimestampTz { "+00" } else { "" }),
    };
    Term::apply_to_infinite(Type::Text, &[term], move |a| match from {
        Type::Boolean => map(booleans(&a[0]), |x| Ok(if x { "true" } else { "false" })),
        Type::Numeric(_) => map(numbers(&a[0]), |x| Ok(x.to_string())),
        Type::Float | Type::Double => map(doubles(&a[0]), |x| Ok(text_forms::float(x, from))),
        Type::Time => map(longs(&a[0]), |x| Ok(calendar::time_text(x))),
        _ if from.is_instant() => {
            map(longs(&a[0]), |x| infinity::text(x, from).map_or_else(|| instant(x), Ok))
        }
        Type::Interval => map(intervals(&a[0]), Interval::text),
        Type::Uuid => map(binaries(&a[0]), text_forms::uuid),
        Type::Binary => map(binaries(&a[0]), |x| Ok(format!("\\x{}", hex::encode(x)))),
        _ => map(longs(&a[0]), |x| Ok(x.to_string())),
    })
}

fn from_text(term: Term, to: Type) -> Result<Term, Fault> {
    if matches!(to, Type::List(..)) {
        return Err(no_cast(Type::Text, to));
    }
    let literal = term.constant.clone();
    let to = if matches!(to, Type::Numeric(_)) { Type::NUMERIC } else { to };
    let read = Term::apply(to, &[term], move |a| {
        let values = texts(&a[0]);
        match to {
            Type::Boolean => map(values, text_forms::parse_boolean),
            Type::Numeric(_) => map(values, Number::parse),
            Type::Float | Type::Double => map(values, |x| text_forms::parse_float(x, to)),
            Type::Date => map(values, |x| infinity::parse(x, to).map_or_else(|| calendar::parse_date(x), Ok)),
            Type::Time => map(values, calendar::parse_time),
            Type::Timestamp | Type::TimestampTz => map(values, |x| {
                infinity::parse(x, to)
                    .map_or_else(|| calendar::parse_timestamp(x, to == Type::TimestampTz), Ok)
            }),
            Type::Interval => map(values, Interval::parse),
            Type::Json => map(values, functions::checked_json),
            Type::Jsonb => map(values, |x| functions::normalized(x, 0)),
            Type::Uuid => map(values, text_forms::parse_uuid),
            Type::Binary => map(values, text_forms::parse_bytea),
            _ => map(values, |x| text_forms::parse_integer(x, to)),
        }
    });
    read.map_err(|fault| match literal {
        Some(literal) => {
            Fault { message: format!("{} ('{:.80}')", fault.message, literal.to_string()), ..fault }
        }
        None => fault,
    })
}
