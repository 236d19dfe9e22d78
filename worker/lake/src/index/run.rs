//! Index entries in the order of their hashes, in memory or on the scratch disk.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::files::{FileId, Location};

pub(super) const ENTRY_BYTES: usize = 24;
/// A lookup on disk reads one block.
const BLOCK_ENTRIES: usize = 32;
const SCAN_ENTRIES: usize = 8192;

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    /// In halves, because a `u128` would pad the entry to 32 bytes.
    pub hash: (u64, u64),
    pub at: Location,
}

pub(super) fn halves(hash: u128) -> (u64, u64) {
    ((hash >> 64) as u64, hash as u64)
}

impl Entry {
    fn to_bytes(self) -> [[u8; 8]; 3] {
        let at = u64::from(self.at.file.0) << 32 | u64::from(self.at.row);
        [self.hash.0, self.hash.1, at].map(u64::to_ne_bytes)
    }

    fn from_bytes(words: [[u8; 8]; 3]) -> Self {
        let [high, low, at] = words.map(u64::from_ne_bytes);
        Self { hash: (high, low), at: Location { file: FileId((at >> 32) as u32), row: at as u32 } }
    }
}

pub(super) enum Run {
    Memory(Vec<Entry>),
    Disk {
        file: File,
        len: usize,
        /// The high half of each block's first hash.
        fences: Vec<u64>,
    },
}

impl Run {
    pub fn on_disk(scratch: &Path, entries: impl Iterator<Item = io::Result<Entry>>) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(256 << 10, tempfile::tempfile_in(scratch)?);
        let (mut len, mut fences) = (0, Vec::new());
        for entry in entries {
            let entry = entry?;
            if len % BLOCK_ENTRIES == 0 {
                fences.push(entry.hash.0);
            }
            out.write_all(entry.to_bytes().as_flattened())?;
            len += 1;
        }
        Ok(Self::Disk { file: out.into_inner()?, len, fences })
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Memory(entries) => entries.len(),
            Self::Disk { len, .. } => *len,
        }
    }

    /// Shows `found` each location with this hash, for as long as it returns true.
    pub fn find(&self, hash: (u64, u64), mut found: impl FnMut(Location) -> bool) -> io::Result<()> {
        let mut visit = |entry: Entry| entry.hash < hash || (entry.hash == hash && found(entry.at));
        match self {
            Self::Memory(entries) => {
                let start = first_not_below(entries, hash.0, |entry| entry.hash.0);
                let _ = entries[start..].iter().copied().all(visit);
            }
            Self::Disk { file, len, fences } => {
                let mut block = [[[0; 8]; 3]; BLOCK_ENTRIES];
                let first = first_not_below(fences, hash.0, |fence| *fence).saturating_sub(1);
                for number in (first..fences.len()).take_while(|&number| fences[number] <= hash.0) {
                    let start = number * BLOCK_ENTRIES;
                    let block = &mut block[..BLOCK_ENTRIES.min(len - start)];
                    read_entries(file, start, block)?;
                    if !block.iter().all(|bytes| visit(Entry::from_bytes(*bytes))) {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn into_cursor(self) -> Cursor {
        match self {
            Self::Memory(entries) => Cursor { ready: entries.into_iter(), rest: None },
            Self::Disk { file, len, .. } => {
                Cursor { ready: Vec::new().into_iter(), rest: Some((file, 0..len)) }
            }
        }
    }
}

/// Reads a run from its start.
pub(super) struct Cursor {
    ready: std::vec::IntoIter<Entry>,
    rest: Option<(File, std::ops::Range<usize>)>,
}

impl Cursor {
    pub fn advance(&mut self) -> io::Result<Option<Entry>> {
        if self.ready.len() == 0
            && let Some((file, unread)) = &mut self.rest
        {
            let mut bytes = vec![[[0; 8]; 3]; unread.len().min(SCAN_ENTRIES)];
            read_entries(file, unread.start, &mut bytes)?;
            unread.start += bytes.len();
            self.ready = bytes.into_iter().map(Entry::from_bytes).collect::<Vec<_>>().into_iter();
        }
        Ok(self.ready.next())
    }
}

fn read_entries(file: &File, start: usize, into: &mut [[[u8; 8]; 3]]) -> io::Result<()> {
    file.read_exact_at(into.as_flattened_mut().as_flattened_mut(), (start * ENTRY_BYTES) as u64)
}

/// Hashes are spread evenly, so a few guesses come close, with fewer cache misses than a binary search.
fn first_not_below<T>(sorted: &[T], hash: u64, key: impl Fn(&T) -> u64) -> usize {
    let Some(last) = sorted.len().checked_sub(1) else { return 0 };
    let scaled = |hash: u64| ((u128::from(hash) * sorted.len() as u128) >> 64) as usize;
    let mut guess = scaled(hash);
    for _ in 0..2 {
        guess = (guess + scaled(hash)).saturating_sub(scaled(key(&sorted[guess]))).min(last);
    }
    let mut reach = 8;
    loop {
        let (low, high) = (guess.saturating_sub(reach), (guess + reach).min(last));
        if (low == 0 || key(&sorted[low]) < hash) && (high == last || key(&sorted[high]) >= hash) {
            return low + sorted[low..=high].partition_point(|item| key(item) < hash);
        }
        reach *= 8;
    }
}
