//! Which chunk is read next, and which are left for another snapshot.

use std::collections::VecDeque;
use std::sync::Arc;

use tailrace_capture::{Chunk, Cursor};
use tokio::time::Instant;

use super::Job;

#[derive(Default)]
pub struct Queue {
    waiting: VecDeque<Waiting>,
    /// `None` if every chunk is to be read.
    pub deadline: Option<Instant>,
    any_begun: bool,
}

struct Waiting {
    job: Arc<Job>,
    chunks: VecDeque<Chunk>,
    begun: bool,
}

impl Waiting {
    fn may_pause(&self) -> bool {
        self.job.touched.as_ref().is_some_and(|touched| touched.is_open())
    }

    /// Copies that have paused hold the slot, so they go first. Long ones that cannot pause go last, so that no
    /// other table holds the slot while it waits for them.
    fn rank(&self) -> u8 {
        match self.job.from {
            Some(_) => 0,
            None if self.chunks.len() == 1 => 1,
            None if self.may_pause() => 2,
            None => 3,
        }
    }
}

impl Queue {
    pub fn add(&mut self, job: Arc<Job>, chunks: Vec<Chunk>) {
        let new = Waiting { job, chunks: chunks.into(), begun: false };
        self.waiting.insert(self.waiting.partition_point(|other| other.rank() <= new.rank()), new);
    }

    pub fn chunks(&self) -> usize {
        self.waiting.iter().map(|waiting| waiting.chunks.len()).sum()
    }

    /// Past the deadline, a wave still reads one chunk, as does each copy that it has mended.
    pub fn next(&mut self, now: Instant) -> Option<(Arc<Job>, Chunk)> {
        let has_time = !self.any_begun || self.deadline.is_none_or(|deadline| now < deadline);
        let goes_on = |waiting: &Waiting| match waiting.begun {
            true => has_time || !waiting.may_pause(),
            false => has_time || waiting.job.from.is_some(),
        };
        let at = self.waiting.iter().position(goes_on)?;
        let waiting = &mut self.waiting[at];
        let next = (waiting.job.clone(), waiting.chunks.pop_front()?);
        (waiting.begun, self.any_begun) = (true, true);
        if waiting.chunks.is_empty() {
            self.waiting.remove(at);
        }
        Some(next)
    }

    /// The jobs that have chunks left, each with where it stands if it has begun.
    pub fn take_left(&mut self) -> Vec<(Arc<Job>, Option<Cursor>)> {
        let left = |Waiting { job, chunks, begun }| {
            let cursor = begun.then(|| Cursor::before(&job.plan.shape, &chunks));
            (job, cursor)
        };
        self.waiting.drain(..).map(left).collect()
    }
}
