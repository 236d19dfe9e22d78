//! One-dimensional arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, RecordBatch};
use arrow::compute::take;
use datafusion_expr::Operator;
use tailrace_change::Fault;

use super::{Call, Found};
use crate::cast::{cast, printed};
use crate::cells::{Outcome, booleans, load, longs, map, pairs, texts};
use crate::term::Term;
use crate::types::Type::{self, Boolean, Int, Text};
use crate::{budget, logic, refuse};

const UNREADABLE: &str = "an element of the array cannot be read";

/// A term that stands for each element of one row's array.
fn each(list: Type) -> Result<Term, Fault> {
    match list {
        Type::List(scalar, kind) => Ok(Term::column(0, scalar.into(), kind)),
        other => {
            Err(refuse(format!("{other} is not an array"), "use an array column; for constants, use IN"))
        }
    }
}

fn lists(array: &ArrayRef) -> impl Iterator<Item = Option<ArrayRef>> {
    array.as_list::<i32>().iter()
}

fn for_each(term: &Term, elements: ArrayRef) -> Outcome<ArrayRef> {
    let batch =
        RecordBatch::try_from_iter_with_nullable([("element", elements, true)]).map_err(|_| UNREADABLE)?;
    term.expr.evaluate(&batch).and_then(|values| values.into_array(batch.num_rows())).map_err(|_| UNREADABLE)
}

/// `list[index]`, which counts from 1 and is NULL past either end.
pub fn element(list: Term, index: Term) -> Result<Term, Fault> {
    let ty = each(list.ty)?.ty;
    Term::apply(ty, &[list, cast(index, Int)?], move |a| {
        let list = a[0].as_list::<i32>();
        let places = longs(&a[1]).enumerate().map(|(row, index)| {
            let index = index
                .filter(|index| list.is_valid(row) && (1..=list.value_length(row).into()).contains(index))?;
            Some(list.value_offsets()[row] + index as i32 - 1)
        });
        let places: ArrayRef = Arc::new(places.collect::<Int32Array>());
        load(&take(list.values(), &places, None).map_err(|_| UNREADABLE)?, &ty.layout())
    })
}

/// `constant = ANY (list)`.
pub fn is_among(value: Term, list: Term) -> Result<Term, Fault> {
    let each = each(list.ty)?.collated(list.collation.clone());
    if value.constant.is_none() {
        return Err(refuse("the value before = ANY is not a constant", "compare a constant with the array"));
    }
    let equal = logic::compare(each, Operator::Eq, value)?;
    Term::apply(Boolean, &[list], move |a| {
        map(lists(&a[0]), |elements| {
            let verdicts = for_each(&equal, elements)?;
            let found = booleans(&verdicts).any(|verdict| verdict == Some(true));
            Ok(Some(found).filter(|_| found || verdicts.null_count() == 0))
        })
    })
}

pub fn call(call: &Call) -> Found {
    let list = call.type_of(0);
    match (call.name, list) {
        ("cardinality", Type::List(..)) => Term::apply(Int, &call.typed(&[list])?, |a| {
            map(lists(&a[0]), |elements| Ok(elements.len() as i64))
        }),
        ("array_length", Type::List(..)) => Term::apply(Int, &call.typed(&[list, Int])?, |a| {
            map(pairs(lists(&a[0]), longs(&a[1])), |(elements, dimension)| {
                Ok(Some(elements.len() as i64).filter(|&length| length > 0 && dimension == 1))
            })
        }),
        ("array_to_string", Type::List(..)) => {
            let text = printed(each(list)?)?;
            Term::apply(Text, &call.typed(&[list, Text])?, move |a| {
                map(pairs(lists(&a[0]), texts(&a[1])), |(elements, separator)| {
                    budget::join(&Vec::from_iter(texts(&for_each(&text, elements)?).flatten()), separator)
                })
            })
        }
        ("cardinality" | "array_length" | "array_to_string", _) => Err(call.mismatch("an array, …")),
        _ => return Ok(None),
    }
    .map(Some)
}
