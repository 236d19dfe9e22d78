//! The bytes that rows take once they stand alone, whatever buffers they share now.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;

/// What a value of varying length takes besides its content.
const OFFSET_BYTES: usize = 4;

pub(crate) enum Sizes {
    Each(usize),
    /// Where each value would start, and the last one end.
    Starts(Vec<usize>),
}

impl Sizes {
    pub fn of(array: &dyn Array) -> Self {
        let by_offsets = |offsets: &OffsetBuffer<i32>| Self::of_lengths(offsets.lengths());
        // A view begins with the length of its value.
        let by_views = |views: &[u128]| Self::of_lengths(views.iter().map(|view| *view as u32 as usize));
        match array.data_type() {
            DataType::Utf8 => by_offsets(array.as_string::<i32>().offsets()),
            DataType::Binary => by_offsets(array.as_binary::<i32>().offsets()),
            DataType::Utf8View => by_views(array.as_string_view().views()),
            DataType::BinaryView => by_views(array.as_binary_view().views()),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let elements = Self::of(list.values());
                let ranges = list.value_offsets().windows(2).map(|pair| pair[0] as usize..pair[1] as usize);
                Self::of_lengths(ranges.map(|range| elements.between(range)))
            }
            DataType::FixedSizeBinary(width) => Self::Each(*width as usize),
            other => Self::Each(other.primitive_width().unwrap_or(1)),
        }
    }

    fn of_lengths(lengths: impl ExactSizeIterator<Item = usize>) -> Self {
        let mut starts = Vec::with_capacity(lengths.len() + 1);
        let mut end = 0;
        starts.push(end);
        for length in lengths {
            end += OFFSET_BYTES + length;
            starts.push(end);
        }
        Self::Starts(starts)
    }

    pub fn between(&self, rows: Range<usize>) -> usize {
        match self {
            Self::Each(width) => width * rows.len(),
            Self::Starts(starts) => starts[rows.end] - starts[rows.start],
        }
    }

    pub fn at(&self, row: usize) -> usize {
        self.between(row..row + 1)
    }
}

/// Cuts `items` into runs of at most `budget` bytes. An item that is larger is a run by itself.
pub(crate) fn cut<T>(items: &[T], budget: usize, bytes: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let (mut runs, mut start, mut taken) = (Vec::new(), 0, 0);
    for (index, item) in items.iter().enumerate() {
        let size = bytes(item);
        if taken + size > budget && index > start {
            runs.push(&items[start..index]);
            (start, taken) = (index, 0);
        }
        taken += size;
    }
    runs.extend(Some(&items[start..]).filter(|rest| !rest.is_empty()));
    runs
}
