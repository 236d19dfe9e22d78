//! Changes the type of values that no copy would bring back.

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;

/// `None` unless every value can be cast back to what it was.
pub fn cast_exactly(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    if values.data_type() == to {
        return Some(values.clone());
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let cast = cast_with_options(values, to, &strict).ok()?;
    (cast_with_options(&cast, values.data_type(), &strict).ok()? == values.clone()).then_some(cast)
}
