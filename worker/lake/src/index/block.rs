//! Packs a few sorted entries, which can then be searched without unpacking them.
//!
//! Each of an entry's four numbers has a lane. A lane holds how far its numbers lie above a straight line, in as many
//! bytes as the farthest needs, so keys and row positions that count up take none. The lines follow the lanes.

use crate::files::{FileId, Location};

pub(super) const BLOCK_ENTRIES: usize = 128;
const LANES: usize = 4;
/// A line's base, its slope, and its lane's width.
const LINE_BYTES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Entry {
    /// In halves, because a `u128` would pad the entry to 32 bytes.
    halves: (u64, u64),
    pub at: Location,
}

impl Entry {
    pub fn new(key: u128, at: Location) -> Self {
        Self { halves: ((key >> 64) as u64, key as u64), at }
    }

    pub fn key(&self) -> u128 {
        u128::from(self.halves.0) << 64 | u128::from(self.halves.1)
    }
}

/// Appends a block of 1 to [`BLOCK_ENTRIES`] entries.
pub(super) fn pack(entries: &[Entry], out: &mut Vec<u8>) {
    let lines = [
        pack_lane(entries, out, |entry| entry.halves.0),
        pack_lane(entries, out, |entry| entry.halves.1),
        pack_lane(entries, out, |entry| entry.at.file.0.into()),
        pack_lane(entries, out, |entry| entry.at.row.into()),
    ];
    out.extend_from_slice(lines.as_flattened());
    out.push(entries.len() as u8);
}

fn pack_lane(entries: &[Entry], out: &mut Vec<u8>, number: impl Fn(&Entry) -> u64) -> [u8; LINE_BYTES] {
    let (first, last) = (number(&entries[0]), number(&entries[entries.len() - 1]));
    let slope = u8::try_from(last.wrapping_sub(first) / (entries.len() as u64 - 1).max(1)).unwrap_or(0);
    let flat = entries
        .iter()
        .enumerate()
        .map(|(i, entry)| number(entry).wrapping_sub((i as u64).wrapping_mul(slope.into())));
    let rises = flat.clone().map(|flat| flat.wrapping_sub(first).cast_signed());
    let (lowest, highest) = rises.fold((0, 0), |(low, high), rise| (rise.min(low), rise.max(high)));
    let base = first.wrapping_add_signed(lowest);
    let width = 8 - highest.abs_diff(lowest).leading_zeros() as usize / 8;
    if width > 0 {
        // Each number's spare bytes are overwritten by the next.
        let mut lane = [0; BLOCK_ENTRIES * 8];
        for (index, flat) in flat.enumerate() {
            lane[index * width..][..8].copy_from_slice(&flat.wrapping_sub(base).to_le_bytes());
        }
        out.extend_from_slice(&lane[..entries.len() * width]);
    }
    let [a, b, c, d, e, f, g, h] = base.to_le_bytes();
    [a, b, c, d, e, f, g, h, slope, width as u8]
}

struct Lane<'a> {
    /// To the block's end, so that eight bytes can be read at any number.
    bytes: &'a [u8],
    base: u64,
    slope: u64,
    width: u8,
    mask: u64,
}

impl Lane<'_> {
    #[inline]
    fn get(&self, index: usize) -> u64 {
        let above = word(&self.bytes[index * usize::from(self.width)..]) & self.mask;
        self.base.wrapping_add(self.slope.wrapping_mul(index as u64)).wrapping_add(above)
    }

    fn fill(&self, entries: &mut [Entry], set: impl Fn(&mut Entry, u64)) {
        entries.iter_mut().enumerate().for_each(|(index, entry)| set(entry, self.get(index)));
    }
}

fn word(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_le_bytes)
}

pub(super) struct Block<'a> {
    lanes: [Lane<'a>; LANES],
    len: usize,
}

impl<'a> Block<'a> {
    /// `bytes` are what one call of [`pack`] appended.
    pub fn new(bytes: &'a [u8]) -> Self {
        let len = usize::from(bytes[bytes.len() - 1]);
        let (lines, _) = bytes[bytes.len() - 1 - LANES * LINE_BYTES..].as_chunks::<LINE_BYTES>();
        let mut start = 0;
        let lanes = std::array::from_fn(|lane| {
            let line @ [.., slope, width] = lines[lane];
            let (bytes, mask) = (&bytes[start..], u64::MAX.unbounded_shr(64 - 8 * u32::from(width)));
            start += len * usize::from(width);
            Lane { bytes, base: word(&line), slope: slope.into(), width, mask }
        });
        Self { lanes, len }
    }

    /// Into an empty vector.
    pub fn unpack(&self, entries: &mut Vec<Entry>) {
        entries.resize(self.len, Entry::new(0, Location { file: FileId(0), row: 0 }));
        let [high, low, file, row] = &self.lanes;
        high.fill(entries, |entry, number| entry.halves.0 = number);
        low.fill(entries, |entry, number| entry.halves.1 = number);
        file.fill(entries, |entry, number| entry.at.file = FileId(number as u32));
        row.fill(entries, |entry, number| entry.at.row = number as u32);
    }

    /// The entries whose key is `key` or above, in order.
    pub fn entries_from(&self, key: u128) -> impl Iterator<Item = Entry> {
        let [high, low, file, row] = &self.lanes;
        let (mut start, mut left) = (0, self.len);
        while left > 0 {
            let half = left.div_ceil(2);
            let middle = start + half - 1;
            let is_below = u128::from(high.get(middle)) << 64 | u128::from(low.get(middle)) < key;
            start = std::hint::select_unpredictable(is_below, start + half, start);
            left -= half;
        }
        (start..self.len).map(|index| Entry {
            halves: (high.get(index), low.get(index)),
            at: Location { file: FileId(file.get(index) as u32), row: row.get(index) as u32 },
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn packed(entries: &[Entry]) -> Vec<u8> {
        let mut bytes = Vec::new();
        pack(entries, &mut bytes);
        bytes
    }

    #[test]
    fn a_table_in_the_order_of_its_key_takes_only_the_lines() {
        let entry = |row| Entry::new(u128::from(row) * 3 + 1000, Location { file: FileId(9), row });
        assert_eq!(packed(&Vec::from_iter((500..628).map(entry))).len(), LANES * LINE_BYTES + 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn gives_back_each_entry_whatever_its_numbers_span(
            numbers in prop::collection::vec(any::<(u128, u32, u32)>(), 1..=BLOCK_ENTRIES),
            (key_shift, shift) in (0u32..=128, 0u32..=32),
            offset in prop_oneof![Just(0), Just(u128::MAX - 9), Just((1 << 63) - 9), any::<u128>()],
        ) {
            let mut entries = Vec::from_iter(numbers.into_iter().map(|(key, file, row)| {
                let at = Location { file: FileId(file.unbounded_shr(shift)), row: !row.unbounded_shr(shift) };
                Entry::new(key.unbounded_shr(key_shift).wrapping_add(offset), at)
            }));
            entries.sort_by_key(Entry::key);
            let (bytes, mut unpacked) = (packed(&entries), Vec::new());
            Block::new(&bytes).unpack(&mut unpacked);
            prop_assert_eq!(&unpacked, &entries);
            for key in entries.iter().flat_map(|entry| [entry.key(), entry.key().wrapping_add(1)]).chain([0]) {
                let expected = &entries[entries.partition_point(|entry| entry.key() < key)..];
                prop_assert_eq!(Vec::from_iter(Block::new(&bytes).entries_from(key)), expected);
            }
        }
    }
}
