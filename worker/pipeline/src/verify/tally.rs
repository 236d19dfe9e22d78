//! Checksums of rows that do not depend on their order: by chunk, and then by key within chunks that differ.

use std::collections::HashMap;
use std::ops::AddAssign;

use arrow::array::RecordBatch;
use tailrace_change::{Fault, hash_rows};

/// A row's chunk is decided by the hash of its key.
const CHUNKS: usize = 1 << 16;
/// How many rows are held to find which keys differ.
const MAX_ROWS_LOOKED_UP: i64 = 200_000;

/// A multiset of rows, as their count and the sum of their hashes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub rows: i64,
    sum: u64,
}

impl Tally {
    pub fn negated(self) -> Self {
        Self { rows: -self.rows, sum: self.sum.wrapping_neg() }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        (self.rows, self.sum) = (self.rows + other.rows, self.sum.wrapping_add(other.sum));
    }
}

/// For each row, the hash of its key, or with no key of all of it, and its tally.
pub fn fingerprints(
    rows: &RecordBatch,
    key: &[usize],
) -> Result<impl Iterator<Item = (u128, Tally)> + use<>, Fault> {
    let whole = hash_rows(rows.columns(), rows.num_rows())?;
    let key: Vec<_> = key.iter().map(|&column| rows.column(column).clone()).collect();
    let keys = if key.is_empty() { whole.clone() } else { hash_rows(&key, rows.num_rows())? };
    Ok(keys.into_iter().zip(whole).map(|(key, row)| (key, Tally { rows: 1, sum: row as u64 })))
}

#[derive(Clone, Copy)]
pub enum Side {
    Source,
    Destination,
}

/// Takes the rows of both sides.
pub trait Ledger {
    /// `spell` gives the key as a person reads it, where the row is at hand.
    fn add(&mut self, side: Side, key: u128, rows: Tally, spell: impl FnOnce() -> Option<String>);
}

fn chunk_of(key: u128) -> usize {
    key as usize % CHUNKS
}

pub struct Chunks(Vec<[Tally; 2]>);

impl Ledger for Chunks {
    fn add(&mut self, side: Side, key: u128, rows: Tally, _: impl FnOnce() -> Option<String>) {
        self.0[chunk_of(key)][side as usize] += rows;
    }
}

impl Chunks {
    pub fn new() -> Self {
        Self(vec![Default::default(); CHUNKS])
    }

    /// A ledger for as many of the chunks that differ as fit, or `None` if none does.
    pub fn suspects(&self) -> Option<Suspects> {
        let mut suspects = Suspects { chunks: vec![false; CHUNKS], keys: HashMap::new(), complete: true };
        let mut rows = 0;
        for (chunk, [source, destination]) in self.0.iter().enumerate().filter(|(_, [a, b])| a != b) {
            suspects.complete = rows < MAX_ROWS_LOOKED_UP;
            suspects.chunks[chunk] = suspects.complete;
            rows += source.rows.max(destination.rows).max(1);
        }
        (rows > 0).then_some(suspects)
    }
}

pub struct Suspects {
    chunks: Vec<bool>,
    keys: HashMap<u128, (Option<String>, [Tally; 2])>,
    /// Whether these are all the chunks that differ.
    pub complete: bool,
}

impl Ledger for Suspects {
    fn add(&mut self, side: Side, key: u128, rows: Tally, spell: impl FnOnce() -> Option<String>) {
        if self.chunks[chunk_of(key)] {
            let (spelling, tallies) = self.keys.entry(key).or_default();
            *spelling = spelling.take().or_else(spell);
            tallies[side as usize] += rows;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mismatch {
    /// Both sides have the key, with other values.
    Differs,
    /// The destination has fewer such rows.
    Missing,
    /// Only the destination has it.
    Extra,
    /// The destination has it more often.
    Doubled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub key: String,
    pub mismatch: Mismatch,
}

impl Suspects {
    /// Of a key that `is_superseded`, one row on each side was left out of the tallies.
    pub fn differences(self, is_superseded: impl Fn(u128) -> bool) -> Vec<Difference> {
        let differing = self.keys.into_iter().filter(|(_, (_, [source, destination]))| source != destination);
        let differences = differing.map(|(key, (spelling, [source, destination]))| Difference {
            key: spelling.unwrap_or_else(|| "a row that the source has since changed".into()),
            mismatch: match destination.rows - source.rows {
                0 => Mismatch::Differs,
                ..0 => Mismatch::Missing,
                _ if source.rows == 0 && !is_superseded(key) => Mismatch::Extra,
                _ => Mismatch::Doubled,
            },
        });
        let mut differences: Vec<Difference> = differences.collect();
        // Shorter first, which puts numbers in order.
        differences.sort_by(|a, b| (a.key.len(), &a.key).cmp(&(b.key.len(), &b.key)));
        differences
    }
}
