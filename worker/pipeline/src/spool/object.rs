//! One object of the spool. It is a stored format.
//!
//! ```text
//! object   length, JSON index, segments
//! segment  length, JSON schema and kept values, Arrow IPC stream
//! ```
//!
//! A length is four bytes, little-endian. A segment has a run of one table's changes, and can be read by itself.

use std::ops::Range;
use std::sync::Arc;

use arrow::compute::concat_batches;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tailrace_change::{Fault, Lsn, TableName, internal, read_versioned};

use super::{Batch, Entry, pack, unpack};
use crate::definition::RowSchema;
use crate::shaping::{KeptText, Shaped};

const VERSION: u32 = 1;
pub(super) const LENGTH_BYTES: usize = 4;
/// A segment is read whole.
const SEGMENT_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Rows,
    Keys,
}

/// A segment of an object that this process wrote.
#[derive(Clone, Debug)]
pub struct Location {
    pub object: u64,
    pub(super) bytes: Range<u64>,
    pub(super) checksum: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    version: u32,
    pub segments: Vec<Segment>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    pub target: TableName,
    pub kind: Kind,
    /// The commits of its first and last change.
    pub first: Lsn,
    pub last: Lsn,
    /// From the end of the index, as it is stored.
    pub bytes: Range<u64>,
    pub checksum: u32,
}

#[derive(Serialize, Deserialize)]
struct Preamble {
    schema: Option<Arc<RowSchema>>,
    kept: Vec<KeptText>,
}

/// The entries that go into one segment.
pub struct Draft {
    pub target: TableName,
    pub kind: Kind,
    pub entries: Vec<Arc<Entry>>,
    batches: Vec<Arc<Batch>>,
    bytes: usize,
}

impl Draft {
    pub fn all<'a>(
        target: &TableName,
        kind: Kind,
        entries: impl Iterator<Item = (&'a Arc<Entry>, Arc<Batch>)>,
    ) -> Vec<Self> {
        let mut drafts: Vec<Self> = Vec::new();
        let schema = |batch: &Batch| batch.schema.as_ref().map(Arc::as_ptr);
        for (entry, batch) in entries {
            let takes = |draft: &&mut Self| {
                draft.bytes + batch.bytes <= SEGMENT_BYTES && schema(&draft.batches[0]) == schema(&batch)
            };
            match drafts.last_mut().filter(takes) {
                Some(draft) => {
                    draft.bytes += batch.bytes;
                    draft.entries.push(entry.clone());
                    draft.batches.push(batch);
                }
                None => drafts.push(Self {
                    target: target.clone(),
                    kind,
                    entries: vec![entry.clone()],
                    bytes: batch.bytes,
                    batches: vec![batch],
                }),
            }
        }
        drafts
    }

    fn encode(&mut self, out: &mut Vec<u8>) -> Result<(), Fault> {
        let batches = std::mem::take(&mut self.batches);
        let (mut kept, mut packed, mut rows) = (Vec::new(), Vec::new(), 0);
        for Batch { shaped, .. } in batches.iter().map(Arc::as_ref) {
            kept.extend(shaped.kept.iter().map(|kept| KeptText { row: rows + kept.row, ..kept.clone() }));
            packed.push(pack(&shaped.changes).map_err(internal)?);
            rows += shaped.changes.len();
        }
        put_json(out, &Preamble { schema: batches[0].schema.clone(), kept })?;
        let write = |out| -> Result<(), ArrowError> {
            let mut writer = StreamWriter::try_new(out, packed[0].schema_ref())?;
            writer.write(&concat_batches(packed[0].schema_ref(), &packed)?)?;
            writer.finish()
        };
        write(out).map_err(internal)
    }
}

fn put_json(out: &mut Vec<u8>, value: &impl Serialize) -> Result<(), Fault> {
    let json = serde_json::to_vec(value).map_err(internal)?;
    out.extend(u32::try_from(json.len()).map_err(internal)?.to_le_bytes());
    out.extend(json);
    Ok(())
}

/// Where the JSON ends that the bytes start with.
pub(super) fn json_end(bytes: &[u8]) -> Option<usize> {
    Some(LENGTH_BYTES + u32::from_le_bytes(*bytes.first_chunk()?) as usize)
}

/// The object, and where each draft lies in it.
pub(super) fn encode(object: u64, drafts: &mut [Draft]) -> Result<(Bytes, Vec<Location>), Fault> {
    let (mut body, mut segments) = (Vec::new(), Vec::new());
    for draft in drafts {
        let start = body.len();
        draft.encode(&mut body)?;
        segments.push(Segment {
            target: draft.target.clone(),
            kind: draft.kind,
            first: draft.entries[0].first.0,
            last: draft.entries[draft.entries.len() - 1].last.0,
            bytes: start as u64..body.len() as u64,
            checksum: crc32fast::hash(&body[start..]),
        });
    }
    let (mut head, index) = (Vec::new(), Index { version: VERSION, segments });
    put_json(&mut head, &index)?;
    let offset = head.len() as u64;
    let locations = index.segments.into_iter().map(|Segment { bytes, checksum, .. }| Location {
        object,
        bytes: bytes.start + offset..bytes.end + offset,
        checksum,
    });
    body.splice(..0, head);
    Ok((body.into(), locations.collect()))
}

/// With each segment's bytes counted from the object's start. `None` if it is damaged.
pub(super) fn decode_index(name: &str, bytes: &[u8]) -> Option<Result<Vec<Segment>, Fault>> {
    let end = json_end(bytes)?;
    let json = std::str::from_utf8(bytes.get(LENGTH_BYTES..end)?).ok()?;
    let moved = |segment: Segment| {
        let [start, end] = [segment.bytes.start, segment.bytes.end].map(|at| at.saturating_add(end as u64));
        Segment { bytes: start..end, ..segment }
    };
    let index = read_versioned::<Index>(&format!("the spool's object {name}"), json, VERSION);
    Some(index.map(|index| index.segments.into_iter().map(moved).collect()))
}

/// `None` if it is damaged.
pub(super) fn decode_segment(bytes: &[u8], checksum: u32) -> Option<(Option<Arc<RowSchema>>, Shaped)> {
    let end = json_end(bytes).filter(|_| crc32fast::hash(bytes) == checksum)?;
    let Preamble { schema, kept } = serde_json::from_slice(bytes.get(LENGTH_BYTES..end)?).ok()?;
    let batch = StreamReader::try_new(&bytes[end..], None).ok()?.next()?.ok()?;
    Some((schema, Shaped { changes: unpack(batch).ok()?, kept }))
}
