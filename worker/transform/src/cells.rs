//! Reading and building the arrays that kernels work on.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryBuilder, BooleanArray, Decimal128Array, FixedSizeBinaryBuilder,
    Float64Array, Int64Array, IntervalMonthDayNanoArray, StringBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};

use crate::budget;
use crate::interval::Interval;
use crate::number::Number;

/// The error is a fixed text, so that it cannot give a value away.
pub type Outcome<T> = Result<T, &'static str>;

pub const TOO_LONG: &str = "the value is longer than the limit of 1 GiB";
/// Arrow's offsets are 32 bits wide, and its builders panic past them.
const MAX_ARRAY_BYTES: usize = 1 << 30;

pub fn booleans(array: &ArrayRef) -> impl Iterator<Item = Option<bool>> {
    array.as_boolean().iter()
}

pub fn longs(array: &ArrayRef) -> impl Iterator<Item = Option<i64>> {
    array.as_primitive::<Int64Type>().iter()
}

pub fn doubles(array: &ArrayRef) -> impl Iterator<Item = Option<f64>> {
    array.as_primitive::<Float64Type>().iter()
}

pub fn numbers(array: &ArrayRef) -> impl Iterator<Item = Option<Number>> {
    array.as_fixed_size_binary().iter().map(|bytes| bytes.map(Number::from_bytes))
}

pub fn texts(array: &ArrayRef) -> impl Iterator<Item = Option<&str>> {
    array.as_string::<i32>().iter()
}

pub fn binaries(array: &ArrayRef) -> impl Iterator<Item = Option<&[u8]>> {
    array.as_binary::<i32>().iter()
}

/// The field for nanoseconds holds microseconds, as in PostgreSQL.
pub fn intervals(array: &ArrayRef) -> impl Iterator<Item = Option<Interval>> {
    let values = array.as_primitive::<IntervalMonthDayNanoType>().iter();
    values.map(|value| value.map(|v| Interval { months: v.months, days: v.days, micros: v.nanoseconds }))
}

/// A value that a kernel can return.
pub trait Cell: Sized {
    fn collect(values: impl Iterator<Item = Outcome<Option<Self>>>) -> Outcome<ArrayRef>;
}

macro_rules! fixed_width_cell {
    ($value:ty, $array:ty) => {
        impl Cell for $value {
            fn collect(values: impl Iterator<Item = Outcome<Option<Self>>>) -> Outcome<ArrayRef> {
                Ok(Arc::new(<$array>::from(values.collect::<Outcome<Vec<_>>>()?)))
            }
        }
    };
}
fixed_width_cell!(bool, BooleanArray);
fixed_width_cell!(i64, Int64Array);
fixed_width_cell!(f64, Float64Array);

macro_rules! variable_width_cell {
    ($value:ty, $builder:ty) => {
        impl Cell for $value {
            fn collect(values: impl Iterator<Item = Outcome<Option<Self>>>) -> Outcome<ArrayRef> {
                let mut builder = <$builder>::with_capacity(values.size_hint().0, 0);
                for value in values {
                    let value = value?;
                    let bytes = builder.values_slice().len() + value.as_ref().map_or(0, |v| v.len());
                    budget::afford(bytes)?;
                    if bytes > MAX_ARRAY_BYTES {
                        return Err(TOO_LONG);
                    }
                    builder.append_option(value);
                }
                Ok(Arc::new(builder.finish()))
            }
        }
    };
}
variable_width_cell!(&str, StringBuilder);
variable_width_cell!(String, StringBuilder);
variable_width_cell!(Vec<u8>, BinaryBuilder);

impl Cell for Number {
    fn collect(values: impl Iterator<Item = Outcome<Option<Self>>>) -> Outcome<ArrayRef> {
        let mut builder = FixedSizeBinaryBuilder::with_capacity(values.size_hint().0, Self::BYTES as i32);
        for value in values {
            match value? {
                Some(number) => builder.append_value(number.to_bytes()).map_err(|_| TOO_LONG)?,
                None => builder.append_null(),
            }
        }
        Ok(Arc::new(builder.finish()))
    }
}

impl Cell for Interval {
    fn collect(values: impl Iterator<Item = Outcome<Option<Self>>>) -> Outcome<ArrayRef> {
        let packed =
            values.map(|value| Ok(value?.map(|v| IntervalMonthDayNano::new(v.months, v.days, v.micros))));
        Ok(Arc::new(packed.collect::<Outcome<IntervalMonthDayNanoArray>>()?))
    }
}

impl<T: Cell> Cell for Option<T> {
    fn collect(values: impl Iterator<Item = Outcome<Option<Self>>>) -> Outcome<ArrayRef> {
        T::collect(values.map(|value| value.map(Option::flatten)))
    }
}

/// Applies `f` to each value. NULL gives NULL.
pub fn map<A, T: Cell>(
    values: impl Iterator<Item = Option<A>>,
    mut f: impl FnMut(A) -> Outcome<T>,
) -> Outcome<ArrayRef> {
    T::collect(values.map(|value| value.map(&mut f).transpose()))
}

/// Joins two columns into one that is NULL where either is.
pub fn pairs<A, B>(
    a: impl Iterator<Item = Option<A>>,
    b: impl Iterator<Item = Option<B>>,
) -> impl Iterator<Item = Option<(A, B)>> {
    a.zip(b).map(|(a, b)| a.zip(b))
}

/// Turns a column as the lake holds it into `layout`.
pub fn load(column: &ArrayRef, layout: &DataType) -> Outcome<ArrayRef> {
    match *column.data_type() {
        DataType::Decimal128(_, scale) => {
            map(column.as_primitive::<Decimal128Type>().iter(), |digits| Ok(Number::new(digits, scale as u8)))
        }
        DataType::Utf8 if matches!(layout, DataType::FixedSizeBinary(_)) => map(texts(column), Number::parse),
        DataType::Utf8 if matches!(layout, DataType::Interval(_)) => map(texts(column), Interval::parse),
        _ => convert(column, layout),
    }
}

/// The reverse of [`load`].
pub fn store(values: &ArrayRef, ty: &DataType) -> Outcome<ArrayRef> {
    match *ty {
        DataType::Decimal128(precision, scale) => {
            let digits = numbers(values).map(|n| n.map(|n| n.to_decimal(precision, scale as u8)).transpose());
            Ok(Arc::new(digits.collect::<Outcome<Decimal128Array>>()?.with_data_type(ty.clone())))
        }
        _ => convert(values, ty),
    }
}

/// Changes the layout of values. Arrow makes NULL of those that do not fit.
pub fn convert(values: &ArrayRef, ty: &DataType) -> Outcome<ArrayRef> {
    let converted = cast(values, ty).ok().filter(|converted| converted.null_count() == values.null_count());
    converted.ok_or("value out of range")
}
