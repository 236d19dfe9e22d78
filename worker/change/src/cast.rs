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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Float64Array, Int32Array, Int64Array, StringArray};

    use super::*;

    #[test]
    fn values_that_fit_are_cast_with_their_nulls() {
        let wide: ArrayRef = Arc::new(Int64Array::from(vec![Some(-7), None]));
        let narrow: ArrayRef = Arc::new(Int32Array::from(vec![Some(-7), None]));
        assert_eq!(cast_exactly(&wide, &DataType::Int32), Some(narrow));
    }

    #[test]
    fn a_cast_that_loses_anything_is_refused() {
        let lossy: [(ArrayRef, _); 5] = [
            (Arc::new(Int64Array::from(vec![1, 1 << 31])), DataType::Int32),
            (Arc::new(Int64Array::from(vec![(1 << 53) + 1])), DataType::Float64),
            (Arc::new(Float64Array::from(vec![1.5])), DataType::Int64),
            (Arc::new(StringArray::from(vec!["007"])), DataType::Int32),
            (Arc::new(StringArray::from(vec!["seven"])), DataType::Int32),
        ];
        for (values, to) in lossy {
            assert_eq!(cast_exactly(&values, &to), None, "{values:?}");
        }
    }
}
