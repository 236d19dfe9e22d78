//! Choosing an operator by its operands' types, and arithmetic that fails rather than wraps.

use std::fmt::Display;

use datafusion_expr::Operator;
use datafusion_sql::sqlparser::ast::BinaryOperator;
use tailrace_change::Fault;

use crate::calendar;
use crate::cast::{cast, fit_float, fit_integer};
use crate::cells::{Outcome, binaries, doubles, intervals, longs, map, numbers, pairs, texts};
use crate::functions::{self, call};
use crate::interval::Interval;
use crate::number::DIVISION_BY_ZERO;
use crate::term::Term;
use crate::types::{Digits, Type};
use crate::{logic, refuse, unsupported};

pub fn binary(a: Term, operator: &BinaryOperator, b: Term) -> Result<Term, Fault> {
    use BinaryOperator::*;
    let collation = a.collation.clone().with(&b.collation);
    let result = match operator {
        And => logic::connect(a, Operator::And, b),
        Or => logic::connect(a, Operator::Or, b),
        Eq => logic::compare(a, Operator::Eq, b),
        NotEq => logic::compare(a, Operator::NotEq, b),
        Lt => logic::compare(a, Operator::Lt, b),
        LtEq => logic::compare(a, Operator::LtEq, b),
        Gt => logic::compare(a, Operator::Gt, b),
        GtEq => logic::compare(a, Operator::GtEq, b),
        Plus => arithmetic(a, Operator::Plus, b),
        Minus => arithmetic(a, Operator::Minus, b),
        Multiply => arithmetic(a, Operator::Multiply, b),
        Divide => arithmetic(a, Operator::Divide, b),
        Modulo => arithmetic(a, Operator::Modulo, b),
        BitwiseAnd => arithmetic(a, Operator::BitwiseAnd, b),
        BitwiseOr => arithmetic(a, Operator::BitwiseOr, b),
        PGExp => call("power", vec![a, b]),
        StringConcat => concatenate(a, b),
        PGRegexMatch | PGRegexIMatch | PGRegexNotMatch | PGRegexNotIMatch => {
            let flags = if matches!(operator, PGRegexIMatch | PGRegexNotIMatch) { "i" } else { "" };
            let matched = call("regexp_like", vec![a.with_padding(), b, Term::literal(Type::Text, flags)])?;
            logic::not_if(matches!(operator, PGRegexNotMatch | PGRegexNotIMatch), matched)
        }
        Arrow | LongArrow => functions::json_field(a, b, *operator == LongArrow),
        HashArrow | HashLongArrow => functions::json_path(a, b, *operator == HashLongArrow),
        Question => call("jsonb_exists", vec![a, b]),
        _ => Err(unsupported(format!("the operator {operator}"))),
    };
    Ok(result?.collated(collation))
}

pub fn no_operator(a: Type, operator: impl Display, b: Type) -> Fault {
    let fix = if a.is_json() || b.is_json() {
        "use ->> to get the field as text"
    } else if [a, b].iter().any(|ty| matches!(ty, Type::Enum | Type::Other)) {
        "a transform does not know how that type compares or computes; CAST it to text to use its spelling"
    } else {
        "CAST one side"
    };
    refuse(format!("there is no operator {a} {operator} {b}"), fix)
}

/// Converts both sides of an operator to one type.
pub fn operands(a: Term, operator: Operator, b: Term) -> Result<[Term; 2], Fault> {
    let ty = match a.ty.common(b.ty).ok_or_else(|| no_operator(a.ty, operator, b.ty))? {
        Type::Unknown => Type::Text,
        // A real meets any other number as a double.
        Type::Float if [a.ty, b.ty].iter().any(|&ty| ty.is_number() && ty != Type::Float) => Type::Double,
        ty => ty,
    };
    Ok([cast(a, ty)?, cast(b, ty)?])
}

pub fn negate(term: Term) -> Result<Term, Fault> {
    let ty = term.ty;
    match ty {
        Type::Numeric(_) => Term::apply(ty, &[term], |a| map(numbers(&a[0]), |x| Ok(x.negated()))),
        Type::Interval => Term::apply(ty, &[term], |a| map(intervals(&a[0]), |x| x.times(-1))),
        _ if ty.is_float() => Term::apply(ty, &[term], |a| map(doubles(&a[0]), |x| Ok(-x))),
        _ if ty.is_integer() => {
            Term::apply(ty, &[term], move |a| map(longs(&a[0]), |x| fit_integer(x.checked_neg(), ty)))
        }
        _ => Err(refuse(format!("{ty} cannot be negated"), "CAST it to a number")),
    }
}

pub fn arithmetic(a: Term, operator: Operator, b: Term) -> Result<Term, Fault> {
    use Operator::{BitwiseAnd, BitwiseOr, Divide, Minus, Modulo, Multiply, Plus};
    let missing = no_operator(a.ty, operator, b.ty);
    if [a.ty, b.ty].iter().any(|&ty| ty.is_instant() || ty == Type::Interval) {
        return temporal(a, operator, b, missing);
    }
    let both = operands(a, operator, b)?;
    match (both[0].ty, operator) {
        (ty, _) if ty.is_integer() => Term::apply(ty, &both, move |a| {
            map(pairs(longs(&a[0]), longs(&a[1])), |(x, y)| {
                let result = match operator {
                    Plus => x.checked_add(y),
                    Minus => x.checked_sub(y),
                    Multiply => x.checked_mul(y),
                    BitwiseAnd => Some(x & y),
                    BitwiseOr => Some(x | y),
                    _ if y == 0 => return Err(DIVISION_BY_ZERO),
                    Divide => x.checked_div(y),
                    _ => Some(x.wrapping_rem(y)),
                };
                fit_integer(result, ty)
            })
        }),
        (ty, Plus | Minus | Multiply | Divide) if ty.is_float() => Term::apply(ty, &both, move |a| {
            map(pairs(doubles(&a[0]), doubles(&a[1])), |(x, y)| float(x, operator, y, ty))
        }),
        (Type::Numeric(left), Plus | Minus | Multiply | Divide | Modulo) => {
            let right = both[1].ty.digits();
            let digits = match operator {
                Divide => Digits::Quotient,
                Multiply => left.with(right, |a, b| (a.0 + b.0, a.1 + b.1)),
                _ => left.with(right, |a, b| (a.0.max(b.0) + 1, a.1.max(b.1))),
            };
            Term::apply(Type::Numeric(digits), &both, move |a| {
                map(pairs(numbers(&a[0]), numbers(&a[1])), |(x, y)| match operator {
                    Plus => x.plus(y),
                    Minus => x.plus(y.negated()),
                    Multiply => x.times(y),
                    Divide => x.divided_by(y),
                    _ => x.modulo(y),
                })
            })
        }
        _ => Err(missing),
    }
}

fn float(x: f64, operator: Operator, y: f64, ty: Type) -> Outcome<f64> {
    let (result, may_be_zero) = match operator {
        Operator::Plus => (x + y, true),
        Operator::Minus => (x - y, true),
        Operator::Multiply => (x * y, x == 0.0 || y == 0.0),
        _ if y == 0.0 && !x.is_nan() => return Err(DIVISION_BY_ZERO),
        _ => (x / y, x == 0.0 || y.is_infinite()),
    };
    fit_float(result, ty, x.is_infinite() || y.is_infinite(), may_be_zero)
}

fn temporal(a: Term, operator: Operator, b: Term, missing: Fault) -> Result<Term, Fault> {
    use Operator::{Minus, Multiply, Plus};
    let sign = if operator == Minus { -1 } else { 1 };
    match (a.ty, operator, b.ty) {
        (Type::Date, Plus | Minus, Type::SmallInt | Type::Int) => {
            Term::apply(Type::Date, &[a, b], move |a| {
                map(pairs(longs(&a[0]), longs(&a[1])), |(day, days)| calendar::checked_day(day + sign * days))
            })
        }
        (Type::Date, Minus, Type::Date | Type::Unknown) => {
            Term::apply(Type::Int, &[a, cast(b, Type::Date)?], |a| {
                map(pairs(longs(&a[0]), longs(&a[1])), |(x, y)| fit_integer(x.checked_sub(y), Type::Int))
            })
        }
        (Type::Date, Plus, Type::Time) => {
            Term::apply(Type::Timestamp, &[cast(a, Type::Timestamp)?, b], |a| {
                map(pairs(longs(&a[0]), longs(&a[1])), |(x, y)| {
                    x.checked_add(y).ok_or(calendar::OUT_OF_RANGE)
                })
            })
        }
        (left, Minus, right) if left.common(right).is_some_and(Type::is_instant) => {
            let ty = left.common(right).and_then(|ty| ty.common(Type::Timestamp)).ok_or(missing)?;
            Term::apply(Type::Interval, &[cast(a, ty)?, cast(b, ty)?], |a| {
                map(pairs(longs(&a[0]), longs(&a[1])), |(x, y)| Interval::between(y, x))
            })
        }
        (Type::Timestamp | Type::TimestampTz, Plus, Type::Unknown) => {
            arithmetic(a, Plus, cast(b, Type::Interval)?)
        }
        (left, Plus | Minus, Type::Interval) if left.is_instant() => {
            let ty = if left == Type::Date { Type::Timestamp } else { left };
            Term::apply(ty, &[cast(a, ty)?, b], move |a| {
                map(pairs(longs(&a[0]), intervals(&a[1])), |(instant, span)| span.times(sign)?.after(instant))
            })
        }
        (Type::Interval, Plus | Minus, Type::Interval) => Term::apply(Type::Interval, &[a, b], move |a| {
            map(pairs(intervals(&a[0]), intervals(&a[1])), |(x, y)| x.plus(y.times(sign)?))
        }),
        (Type::Interval, Multiply, right) if right.is_integer() => {
            Term::apply(Type::Interval, &[a, b], |a| {
                map(pairs(intervals(&a[0]), longs(&a[1])), |(span, factor)| span.times(factor))
            })
        }
        (left, Multiply, Type::Interval) if left.is_integer() => temporal(b, operator, a, missing),
        (left, Plus, right) if right.is_instant() && !left.is_instant() => temporal(b, operator, a, missing),
        _ => Err(missing),
    }
}

fn concatenate(a: Term, b: Term) -> Result<Term, Fault> {
    let types = [a.ty, b.ty];
    if a.ty.common(b.ty) == Some(Type::Binary) {
        return Term::apply(Type::Binary, &[cast(a, Type::Binary)?, cast(b, Type::Binary)?], |a| {
            map(pairs(binaries(&a[0]), binaries(&a[1])), |(x, y)| Ok([x, y].concat()))
        });
    }
    let structured = types.iter().any(|ty| ty.is_json() || matches!(ty, Type::Other | Type::List(..)));
    if structured || !types.iter().any(|ty| ty.converts_to(Type::Text)) {
        return Err(no_operator(a.ty, "||", b.ty));
    }
    Term::apply(Type::Text, &[cast(a, Type::Text)?, cast(b, Type::Text)?], |a| {
        map(pairs(texts(&a[0]), texts(&a[1])), |(x, y)| Ok([x, y].concat()))
    })
}
