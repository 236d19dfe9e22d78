//! The key index: from the hash of a key to where rows with that key were written.
//!
//! Entries are only ever added. The caller says which of them are still live, and merges drop the rest.
//! Nothing here outlives the process: the index is built again from the key columns.

mod run;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;
use std::path::PathBuf;

use self::run::{ENTRY_BYTES, Entry, Run, halves};
use crate::files::Location;

/// A run is merged with those after it once they add up to this share of it.
const GROWTH: usize = 4;

/// A hash to look up, and how many of its rows are wanted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probe {
    pub hash: u128,
    pub wanted: usize,
}

pub(crate) struct KeyIndex {
    scratch: PathBuf,
    unsorted: Vec<Entry>,
    /// Both oldest first.
    in_memory: Vec<Run>,
    on_disk: Vec<Run>,
}

impl KeyIndex {
    pub fn new(scratch: PathBuf) -> Self {
        Self { scratch, unsorted: Vec::new(), in_memory: Vec::new(), on_disk: Vec::new() }
    }

    pub fn insert(&mut self, hash: u128, at: Location) {
        self.unsorted.push(Entry { hash: halves(hash), at });
    }

    pub fn absorb(&mut self, mut other: Self) {
        other.sort();
        self.in_memory.append(&mut other.in_memory);
        self.on_disk.append(&mut other.on_disk);
    }

    /// Counts double, for the room that a merge or a growing vector needs.
    pub fn memory(&self) -> usize {
        (self.unsorted.len() + self.in_memory.iter().map(Run::len).sum::<usize>()) * ENTRY_BYTES * 2
    }

    /// Moves what is in memory to the scratch disk.
    pub fn spill(&mut self, is_live: &impl Fn(Location) -> bool) -> io::Result<()> {
        self.sort();
        let entries = merge(std::mem::take(&mut self.in_memory), is_live)?;
        self.on_disk.push(Run::on_disk(&self.scratch, entries)?);
        Ok(())
    }

    /// Keeps the runs few, since a lookup may read each.
    pub fn merge_runs(&mut self, is_live: &impl Fn(Location) -> bool) -> io::Result<()> {
        self.sort();
        if let Some(due) = due_for_merging(&mut self.in_memory) {
            let mut entries = Vec::with_capacity(due.iter().map(Run::len).sum());
            for entry in merge(due, is_live)? {
                entries.push(entry?);
            }
            self.in_memory.push(Run::Memory(entries));
        }
        if let Some(due) = due_for_merging(&mut self.on_disk) {
            self.on_disk.push(Run::on_disk(&self.scratch, merge(due, is_live)?)?);
        }
        Ok(())
    }

    /// Live locations, each with the index of its probe. Sorted probes are quickest.
    pub fn find(
        &mut self,
        probes: &[Probe],
        is_live: &impl Fn(Location) -> bool,
    ) -> io::Result<Vec<(usize, Location)>> {
        self.merge_runs(is_live)?;
        let mut wanted: Vec<usize> = probes.iter().map(|probe| probe.wanted).collect();
        let mut found = Vec::with_capacity(probes.len());
        for run in self.in_memory.iter().rev().chain(self.on_disk.iter().rev()) {
            for (index, wanted) in wanted.iter_mut().enumerate().filter(|(_, wanted)| **wanted > 0) {
                run.find(halves(probes[index].hash), |at| {
                    if is_live(at) {
                        found.push((index, at));
                        *wanted -= 1;
                    }
                    *wanted > 0
                })?;
            }
        }
        Ok(found)
    }

    fn sort(&mut self) {
        if !self.unsorted.is_empty() {
            self.unsorted.sort_unstable_by_key(|entry| entry.hash.0);
            for alike in
                self.unsorted.chunk_by_mut(|a, b| a.hash.0 == b.hash.0).filter(|alike| alike.len() > 1)
            {
                alike.sort_unstable_by_key(|entry| entry.hash.1);
            }
            self.unsorted.shrink_to_fit();
            self.in_memory.push(Run::Memory(std::mem::take(&mut self.unsorted)));
        }
    }
}

fn due_for_merging(runs: &mut Vec<Run>) -> Option<Vec<Run>> {
    let mut later = 0;
    let mut first = None;
    for (index, run) in runs.iter().enumerate().rev() {
        if later > 0 && later * GROWTH >= run.len() {
            first = Some(index);
        }
        later += run.len();
    }
    first.map(|first| runs.split_off(first))
}

fn merge(
    runs: Vec<Run>,
    is_live: &impl Fn(Location) -> bool,
) -> io::Result<impl Iterator<Item = io::Result<Entry>>> {
    let mut cursors: Vec<_> = runs.into_iter().map(Run::into_cursor).collect();
    let mut heads = BinaryHeap::new();
    for (index, cursor) in cursors.iter_mut().enumerate() {
        heads.extend(cursor.advance()?.map(|entry| Reverse((entry.hash, entry.at, index))));
    }
    let entries = std::iter::from_fn(move || {
        let mut head = heads.peek_mut()?;
        let Reverse((hash, at, index)) = *head;
        match cursors[index].advance() {
            Ok(Some(next)) => *head = Reverse((next.hash, next.at, index)),
            Ok(None) => drop(PeekMut::pop(head)),
            Err(cause) => return Some(Err(cause)),
        }
        Some(Ok(Entry { hash, at }))
    });
    Ok(entries.filter(move |entry| !entry.as_ref().is_ok_and(|entry| !is_live(entry.at))))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::files::FileId;

    /// Some keys crowd together, as many rows with one key do.
    fn hash(key: u8) -> u128 {
        u128::from(key % 8).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)
            ^ (u128::from(key) << (key % 3 * 60))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn finds_exactly_the_live_rows_across_spills_and_merges(
            steps in prop::collection::vec((prop::collection::vec(0u8..60, 0..120), 0u8..60, any::<bool>()), 1..16)
        ) {
            let mut index = KeyIndex::new(std::env::temp_dir());
            let mut live: BTreeSet<(u8, u32)> = BTreeSet::new();
            let mut keys = Vec::new();
            for (added, deleted, spill) in steps {
                for key in added {
                    let row = keys.len() as u32;
                    index.insert(hash(key), Location { file: FileId(7), row });
                    live.insert((key, row));
                    keys.push(key);
                }
                live.retain(|(key, row)| *key != deleted || row % 3 == 0);
                let is_live = |at: Location| live.contains(&(keys[at.row as usize], at.row));
                if spill {
                    index.spill(&is_live).unwrap();
                }
                let probes: Vec<_> = (0..60).map(|key| Probe { hash: hash(key), wanted: usize::MAX }).collect();
                let found = index.find(&probes, &is_live).unwrap();
                let mut found: Vec<_> = found.into_iter().map(|(key, at)| (key as u8, at.row)).collect();
                found.sort_unstable();
                prop_assert_eq!(found, Vec::from_iter(live.iter().copied()));
            }
        }
    }
}
