//! Conditions, comparisons and CASE, on DataFusion's own expressions.

use std::sync::Arc;

use datafusion_expr::Operator;
use datafusion_physical_expr::expressions::{BinaryExpr, CaseExpr, IsNullExpr, NotExpr};
use tailrace_change::{Fault, internal};

use crate::cast::cast;
use crate::cells::{doubles, intervals, map, numbers, pairs};
use crate::operators::{no_operator, operands};
use crate::refuse;
use crate::term::Term;
use crate::types::Type;

pub fn condition(term: Term, place: &str) -> Result<Term, Fault> {
    if !term.ty.converts_to(Type::Boolean) {
        return Err(refuse(format!("{place} needs a boolean, not {}", term.ty), "compare it with something"));
    }
    cast(term, Type::Boolean)
}

pub fn not_if(negated: bool, term: Term) -> Result<Term, Fault> {
    if !negated {
        return Ok(term);
    }
    let term = condition(term, "NOT")?;
    let expr = Arc::new(NotExpr::new(term.expr.clone()));
    Term::over(Type::Boolean, &[term], expr)
}

pub fn is_null(term: Term) -> Result<Term, Fault> {
    let expr = Arc::new(IsNullExpr::new(term.column.clone().unwrap_or_else(|| term.expr.clone())));
    Term::over(Type::Boolean, &[term], expr)
}

fn test(a: Term, operator: Operator, b: Term) -> Result<Term, Fault> {
    let expr = Arc::new(BinaryExpr::new(a.expr.clone(), operator, b.expr.clone()));
    Term::over(Type::Boolean, &[a, b], expr)
}

/// AND or OR. A row that the left side decides does not fail for the right.
pub fn connect(a: Term, operator: Operator, b: Term) -> Result<Term, Fault> {
    let place = operator.to_string();
    test(condition(a, &place)?, operator, condition(b, &place)?)
}

pub fn compare(a: Term, operator: Operator, b: Term) -> Result<Term, Fault> {
    let [a, b] = operands(a, operator, b)?;
    if matches!(a.ty, Type::Text | Type::Padded) {
        let (collation, what) =
            (a.collation.clone().with(&b.collation), format!("the comparison {operator}"));
        match operator {
            Operator::Eq | Operator::NotEq => collation.require_exact(&what)?,
            _ => collation.require_code_point_order(&what)?,
        }
    }
    match a.ty {
        Type::Numeric(_) => {
            let order = Term::apply(Type::Int, &[a, b], |a| {
                map(pairs(numbers(&a[0]), numbers(&a[1])), |(x, y)| Ok(x.compare(y)? as i64))
            })?;
            test(order, operator, Term::literal(Type::Int, 0_i64))
        }
        Type::Enum if matches!(operator, Operator::Eq | Operator::NotEq) => test(a, operator, b),
        Type::Enum | Type::Json | Type::Jsonb | Type::Other | Type::List(..) => {
            Err(no_operator(a.ty, operator, b.ty))
        }
        _ => test(sortable(a)?, operator, sortable(b)?),
    }
}

/// Values that Arrow orders as PostgreSQL orders the term's.
fn sortable(term: Term) -> Result<Term, Fault> {
    match term.ty {
        // Arrow tells -0 from 0, and one NaN from another.
        Type::Float | Type::Double => Term::apply(Type::Double, &[term], |a| {
            map(doubles(&a[0]), |x| Ok(if x.is_nan() { f64::NAN.abs() } else { x + 0.0 }))
        }),
        Type::Padded => cast(term, Type::Text),
        Type::Interval => Term::apply(Type::Long, &[term], |a| map(intervals(&a[0]), |x| x.span())),
        _ => Ok(term),
    }
}

pub fn distinct(a: Term, b: Term) -> Result<Term, Fault> {
    let one_is_null = test(is_null(a.clone())?, Operator::NotEq, is_null(b.clone())?)?;
    coalesce(vec![compare(a, Operator::NotEq, b)?, one_is_null])
}

/// Converts terms to the one type that holds them all.
pub fn unify(terms: Vec<Term>, place: &str) -> Result<Vec<Term>, Fault> {
    let common = |terms: &[Term]| {
        let known = terms.iter().try_fold(Type::Unknown, |ty, term| {
            ty.common(term.ty)
                .ok_or_else(|| refuse(format!("{place} mixes {ty} and {}", term.ty), "CAST them to one type"))
        })?;
        Ok::<_, Fault>(if known == Type::Unknown { Type::Text } else { known })
    };
    let rough = common(&terms)?;
    let terms = terms.into_iter().map(|term| cast(term, rough)).collect::<Result<Vec<_>, _>>()?;
    // A quoted number shows its digits only once it is read.
    let ty = common(&terms)?;
    Ok(terms.into_iter().map(|term| term.retyped(ty)).collect())
}

/// A branch is evaluated only for the rows that reach it.
pub fn case(branches: Vec<(Term, Term)>, otherwise: Term, place: &str) -> Result<Term, Fault> {
    let (conditions, mut results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
    results.push(otherwise);
    let results = unify(results, place)?;
    let conditions =
        conditions.into_iter().map(|when| condition(when, "WHEN")).collect::<Result<Vec<_>, _>>()?;
    let otherwise = &results[conditions.len()];
    if conditions.is_empty() {
        return Ok(otherwise.clone());
    }
    let arms = conditions.iter().zip(&results).map(|(when, then)| (when.expr.clone(), then.expr.clone()));
    let expr = CaseExpr::try_new(None, arms.collect(), Some(otherwise.expr.clone())).map_err(internal)?;
    Term::over(otherwise.ty, &[conditions, results].concat(), Arc::new(expr))
}

pub fn coalesce(mut terms: Vec<Term>) -> Result<Term, Fault> {
    let last = terms.pop().map_or(Term::null(Type::Unknown), Ok)?;
    let branches = terms.into_iter().map(|term| Ok((not_if(true, is_null(term.clone())?)?, term)));
    case(branches.collect::<Result<_, Fault>>()?, last, "COALESCE")
}

pub fn null_if(a: Term, b: Term) -> Result<Term, Fault> {
    case(vec![(compare(a.clone(), Operator::Eq, b)?, Term::null(Type::Unknown)?)], a, "NULLIF")
}

/// GREATEST or LEAST, which pass over NULLs.
pub fn extreme(terms: Vec<Term>, beats: Operator, place: &str) -> Result<Term, Fault> {
    let terms = unify(terms, place)?;
    let collation = Term::collation_of(&terms);
    if terms.iter().any(|term| matches!(term.ty, Type::Text | Type::Padded)) {
        collation.require_code_point_order(place)?;
    }
    let terms = Vec::from_iter(terms.into_iter().map(|term| term.collated(collation.clone())));
    balanced(&terms, &|a, b| {
        let second = connect(is_null(a.clone())?, Operator::Or, compare(b.clone(), beats, a.clone())?)?;
        case(vec![(second, b)], a, place)
    })
}

/// Joins terms pairwise, so that a long list makes a shallow tree.
pub fn balanced(terms: &[Term], join: &dyn Fn(Term, Term) -> Result<Term, Fault>) -> Result<Term, Fault> {
    match terms {
        [] => Term::null(Type::Unknown),
        [only] => Ok(only.clone()),
        _ => {
            let (left, right) = terms.split_at(terms.len() / 2);
            join(balanced(left, join)?, balanced(right, join)?)
        }
    }
}
