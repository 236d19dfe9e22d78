//! Functions of numbers.

use datafusion_common::ScalarValue;
use datafusion_expr::Operator;
use tailrace_change::Fault;

use super::{Call, Found};
use crate::cast::{fit_float, fit_integer};
use crate::cells::{Outcome, doubles, longs, map, numbers, pairs};
use crate::number::{Number, Rounding};
use crate::operators::arithmetic;
use crate::term::Term;
use crate::types::Type::{self, Double, Int, Numeric};
use crate::types::{Digits, MAX_PRECISION};

const UNDEFINED: &str = "the function is not defined for that number";

pub fn call(call: &Call) -> Found {
    let ty = call.type_of(0);
    match (call.name, call.arguments.as_slice()) {
        ("abs", [_]) if ty.is_number() => Term::apply(ty, &call.arguments, move |a| match ty {
            Numeric(_) => map(numbers(&a[0]), |x| Ok(x.abs())),
            Type::Float | Double => map(doubles(&a[0]), |x| Ok(x.abs())),
            _ => map(longs(&a[0]), |x| fit_integer(x.checked_abs(), ty)),
        }),
        ("sign", [_]) if matches!(ty, Numeric(_)) => {
            Term::apply(Numeric(Digits::fixed(1, 0)), &call.arguments, |a| {
                map(numbers(&a[0]), |x| Ok(Number { digits: x.digits.signum(), scale: 0 }))
            })
        }
        ("sign", _) => real(call, |x| Ok(f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)))),
        ("mod", [a, b]) => arithmetic(a.clone(), Operator::Modulo, b.clone()),
        ("abs", _) => Err(call.mismatch("numeric")),
        ("mod", _) => Err(call.mismatch("numeric, numeric")),
        ("round", _) => round(call, Rounding::HalfAway, f64::round_ties_even),
        ("trunc", _) => round(call, Rounding::TowardZero, f64::trunc),
        ("ceil" | "ceiling", _) => round(call, Rounding::Up, f64::ceil),
        ("floor", _) => round(call, Rounding::Down, f64::floor),
        ("sqrt", _) => real(call, |x| if x < 0.0 { Err(UNDEFINED) } else { Ok(x.sqrt()) }),
        ("ln", _) => real(call, |x| if x <= 0.0 { Err(UNDEFINED) } else { Ok(x.ln()) }),
        ("log" | "log10", _) => real(call, |x| if x <= 0.0 { Err(UNDEFINED) } else { Ok(x.log10()) }),
        ("exp", _) => real(call, |x| fit_float(x.exp(), Double, x.is_infinite(), x.is_infinite())),
        ("sin", _) => real(call, |x| if x.is_infinite() { Err(UNDEFINED) } else { Ok(x.sin()) }),
        ("cos", _) => real(call, |x| if x.is_infinite() { Err(UNDEFINED) } else { Ok(x.cos()) }),
        ("pi", []) => Ok(Term::literal(Double, std::f64::consts::PI)),
        ("power" | "pow", _) => Term::apply(Double, &call.typed(&[Double, Double])?, |a| {
            map(pairs(doubles(&a[0]), doubles(&a[1])), |(x, y)| {
                if (x == 0.0 && y < 0.0) || (x < 0.0 && y.is_finite() && y.fract() != 0.0) {
                    return Err(UNDEFINED);
                }
                let infinite = x.is_infinite() || y.is_infinite();
                fit_float(x.powf(y), Double, infinite, infinite || x == 0.0)
            })
        }),
        _ => return Ok(None),
    }
    .map(Some)
}

/// A function of one double.
fn real(call: &Call, f: impl Fn(f64) -> Outcome<f64> + Send + Sync + 'static) -> Result<Term, Fault> {
    Term::apply(Double, &call.typed(&[Double])?, move |a| map(doubles(&a[0]), &f))
}

fn round(call: &Call, rounding: Rounding, of_double: fn(f64) -> f64) -> Result<Term, Fault> {
    if call.arguments.len() == 1 && !matches!(call.type_of(0), Numeric(_)) {
        return real(call, move |x| Ok(of_double(x)));
    }
    let takes_places = matches!(rounding, Rounding::HalfAway | Rounding::TowardZero);
    let mut arguments = call.typed_from(1, &[Type::NUMERIC, Int][..1 + usize::from(takes_places)])?;
    arguments.resize(2, Term::literal(Int, 0_i64));
    let whole = match arguments[0].ty.digits() {
        Digits::Fixed { whole, .. } => whole + 1,
        _ => MAX_PRECISION,
    };
    let digits = match arguments[1].constant {
        Some(ScalarValue::Int64(Some(places))) => Digits::fixed(whole, places.clamp(0, u8::MAX.into()) as u8),
        _ => Digits::Any,
    };
    Term::apply(Numeric(digits), &arguments, move |a| {
        map(pairs(numbers(&a[0]), longs(&a[1])), |(x, places)| x.round(places, rounding))
    })
}
