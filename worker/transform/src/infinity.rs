//! Infinite dates and timestamps, and the time 24:00:00, which land as the nearest value that the lake has.
//!
//! Expressions see them as they are at the source. An infinity is the least or greatest integer of its type.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray};
use arrow::datatypes::{DataType, Int64Type};

use crate::calendar::DAY;
use crate::cells::{Outcome, convert, longs};
use crate::types::Type;

const NOT_FINITE: &str = "the date or timestamp is infinite";
/// 1 January of year 1, and 31 December 9999.
const LANDED_DAYS: [i64; 2] = [-719_162, 2_932_896];

/// The negative infinity of a date or timestamp, and the positive one.
pub fn of(ty: Type) -> [i64; 2] {
    if ty == Type::Date { [i32::MIN.into(), i32::MAX.into()] } else { [i64::MIN, i64::MAX] }
}

pub fn parse(text: &str, ty: Type) -> Option<i64> {
    let text = text.trim_ascii();
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    word.eq_ignore_ascii_case("infinity").then(|| of(ty)[usize::from(!text.starts_with('-'))])
}

pub fn text(value: i64, ty: Type) -> Option<String> {
    of(ty).iter().position(|infinity| *infinity == value).map(|sign| ["-infinity", "infinity"][sign].into())
}

/// Runs a kernel that knows only finite values. An instant that is moved or rounded stays infinite, and anything else
/// that is computed from one fails.
pub fn guard(
    operands: &[Type],
    result: Type,
    arrays: &[ArrayRef],
    kernel: impl Fn(&[ArrayRef]) -> Outcome<ArrayRef>,
) -> Outcome<ArrayRef> {
    let sign = |at: usize, value: Option<i64>| of(operands[at]).iter().position(|end| Some(*end) == value);
    let has_one =
        |&at: &usize| operands[at].is_instant() && longs(&arrays[at]).any(|x| sign(at, x).is_some());
    let Some(at) = (0..arrays.len()).find(has_one) else { return kernel(arrays) };
    if !result.is_instant() {
        return Err(NOT_FINITE);
    }
    let mut finite = arrays.to_vec();
    let zeroed = longs(&arrays[at]).map(|value| if sign(at, value).is_some() { Some(0) } else { value });
    finite[at] = Arc::new(Int64Array::from_iter(zeroed));
    let computed = kernel(&finite)?;
    let restored = longs(&computed).zip(longs(&arrays[at])).map(|(computed, value)| {
        computed.map(|computed| sign(at, value).map_or(computed, |sign| of(result)[sign]))
    });
    Ok(Arc::new(Int64Array::from_iter(restored)))
}

/// A column as the source has it. `is_clamped` tells the rows in which it landed as another value.
pub fn restore(column: &ArrayRef, is_clamped: &dyn Fn(usize) -> bool) -> Outcome<ArrayRef> {
    swap(column, is_clamped, |[landed, real]| [landed, real])
}

/// A result as the lake holds it.
pub fn land(column: &ArrayRef) -> Outcome<ArrayRef> {
    swap(column, &|_| true, |[landed, real]| [real, landed])
}

/// `direction` turns a landed value and its real one into what is replaced, and by what.
fn swap(
    column: &ArrayRef,
    applies: &dyn Fn(usize) -> bool,
    direction: fn([i64; 2]) -> [i64; 2],
) -> Outcome<ArrayRef> {
    let [first, last] = LANDED_DAYS;
    let pairs = match column.data_type() {
        DataType::Date32 => [[first, of(Type::Date)[0]], [last, of(Type::Date)[1]]],
        DataType::Timestamp(..) => [[first * DAY, i64::MIN], [(last + 1) * DAY - 1, i64::MAX]],
        DataType::Time64(_) => [[DAY - 1, DAY]; 2],
        DataType::List(field) if field.data_type().is_temporal() => {
            let (field, offsets, elements, nulls) = column.as_list::<i32>().clone().into_parts();
            let row_of =
                |element: usize| offsets.partition_point(|&start| start as usize <= element).checked_sub(1);
            let elements = swap(&elements, &|element| row_of(element).is_some_and(applies), direction)?;
            return Ok(Arc::new(ListArray::new(field, offsets, elements, nulls)));
        }
        _ => return Ok(column.clone()),
    };
    let pairs = pairs.map(direction);
    let values = convert(column, &DataType::Int64)?;
    let values = values.as_primitive::<Int64Type>();
    let swapped = values.values().iter().enumerate().map(|(row, value)| {
        pairs.iter().find(|[from, _]| from == value && applies(row)).map_or(*value, |[_, to]| *to)
    });
    let swapped: ArrayRef = Arc::new(Int64Array::new(swapped.collect(), values.nulls().cloned()));
    convert(&swapped, column.data_type())
}
