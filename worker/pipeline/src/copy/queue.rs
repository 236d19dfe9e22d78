//! Which chunk is read next, and which are left for another snapshot.

use std::collections::VecDeque;
use std::sync::Arc;

use tailrace_capture::{Chunk, Cursor};
use tokio::time::Instant;

use super::TableCopy;

#[derive(Default)]
pub struct Queue {
    waiting: VecDeque<Waiting>,
    /// `None` if every chunk is to be read.
    pub deadline: Option<Instant>,
    any_begun: bool,
}

struct Waiting {
    copy: Arc<TableCopy>,
    chunks: VecDeque<Chunk>,
    begun: bool,
}

impl Waiting {
    /// Copies that have paused have to be mended at each snapshot, so they go first. Long ones that cannot pause go
    /// last, so that no other table's changes pile up while it waits for them. Within each kind, the smaller go first.
    fn rank(&self) -> (u8, usize) {
        let kind = match self.copy.run.from {
            Some(_) => 0,
            None if self.chunks.len() == 1 => 1,
            None if self.copy.may_pause() => 2,
            None => 3,
        };
        (kind, self.chunks.len())
    }
}

impl Queue {
    pub fn add(&mut self, copy: Arc<TableCopy>, chunks: Vec<Chunk>) {
        let new = Waiting { copy, chunks: chunks.into(), begun: false };
        self.waiting.insert(self.waiting.partition_point(|other| other.rank() <= new.rank()), new);
    }

    pub fn chunks(&self) -> usize {
        self.waiting.iter().map(|waiting| waiting.chunks.len()).sum()
    }

    /// Past the deadline, a batch still reads one chunk, as does each copy that it has mended.
    pub fn next(&mut self, now: Instant) -> Option<(Arc<TableCopy>, Chunk)> {
        let has_time = !self.any_begun || self.deadline.is_none_or(|deadline| now < deadline);
        let goes_on = |waiting: &Waiting| match waiting.begun {
            true => has_time || !waiting.copy.may_pause(),
            false => has_time || waiting.copy.run.from.is_some(),
        };
        let at = self.waiting.iter().position(goes_on)?;
        let waiting = &mut self.waiting[at];
        let next = (waiting.copy.clone(), waiting.chunks.pop_front()?);
        (waiting.begun, self.any_begun) = (true, true);
        if waiting.chunks.is_empty() {
            self.waiting.remove(at);
        }
        Some(next)
    }

    /// The copies that have chunks left, each with where it stands if it has begun.
    pub fn take_left(&mut self) -> Vec<(Arc<TableCopy>, Option<Cursor>)> {
        let left = |Waiting { copy, chunks, begun }| {
            let cursor = begun.then(|| Cursor::before(&copy.run.plan.schema, &chunks));
            (copy, cursor)
        };
        self.waiting.drain(..).map(left).collect()
    }
}
