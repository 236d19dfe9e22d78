//! Counts the bytes that expressions make, so that none can exhaust the worker's memory.
//!
//! Kernels are called from within DataFusion, which passes nothing of ours along, so the count is the thread's.

use std::cell::Cell;

use arrow::array::{Array, AsArray};

use crate::cells::Outcome;

/// For a transform's constants together, and for one expression over any rows.
pub const BYTES: usize = 16 << 20;
/// A large row by itself may take this many times its size more.
pub const GROWTH: usize = 32;
pub const EXCEEDED: &str = "the values take more than the limit of 16 MiB plus 32 times the size of the row";

thread_local! {
    static ROOM: Cell<usize> = const { Cell::new(usize::MAX) };
}

pub fn within<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let outer = ROOM.replace(bytes);
    let result = work();
    ROOM.set(outer);
    result
}

/// To be asked before making a value that can be much larger than its inputs.
pub fn afford(bytes: usize) -> Outcome<()> {
    if bytes <= ROOM.get() { Ok(()) } else { Err(EXCEEDED) }
}

pub fn spend(bytes: usize) -> Outcome<()> {
    afford(bytes).map(|()| ROOM.set(ROOM.get() - bytes))
}

/// `parts.join(separator)`, if there is room for it.
pub fn join(parts: &[&str], separator: &str) -> Outcome<String> {
    afford(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    Ok(parts.join(separator))
}

/// Of the array's own values, though it may be a slice of more.
pub fn size(array: &dyn Array) -> usize {
    let Some(list) = array.as_list_opt::<i32>() else {
        return array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size());
    };
    let (start, end) = (list.value_offsets()[0] as usize, list.value_offsets()[list.len()] as usize);
    size_of_val(list.value_offsets()) + size(&list.values().slice(start, end - start))
}
