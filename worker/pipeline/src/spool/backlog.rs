//! One table's changes since its last commit: in memory, or else where the spool has them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tailrace_change::{Event, Lsn};

use super::{Location, Stretch};
use crate::definition::RowSchema;
use crate::shaping::Shaped;

/// A change's place in the stream: its transaction's commit, and its number within that.
pub type Mark = (Lsn, u64);

pub fn mark(event: &Event) -> Mark {
    (event.commit, event.seq)
}

/// The bytes that all backlogs hold in memory.
#[derive(Clone, Default)]
pub struct Gauge(Arc<AtomicUsize>);

impl Gauge {
    pub fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

pub struct Batch {
    /// `None` for the keys that a copy has to read again.
    pub schema: Option<Arc<RowSchema>>,
    pub shaped: Shaped,
    pub bytes: usize,
    gauge: Gauge,
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.gauge.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub enum Body {
    Memory(Arc<Batch>),
    Spooled(Location),
    /// The table's task has applied it, and the memory was needed.
    Evicted,
}

pub struct Entry {
    pub first: Mark,
    pub last: Mark,
    body: Mutex<Body>,
    /// Whether the table's task has been told of it.
    sent: AtomicBool,
    applied: AtomicBool,
}

impl Entry {
    fn new(first: Mark, last: Mark, body: Body) -> Arc<Self> {
        Arc::new(Self { first, last, body: Mutex::new(body), sent: false.into(), applied: false.into() })
    }

    pub fn body(&self) -> Body {
        self.lock().clone()
    }

    pub fn set_applied(&self) {
        self.applied.store(true, Ordering::Relaxed);
    }

    fn is_sent(&self) -> bool {
        self.sent.load(Ordering::Relaxed)
    }

    fn lock(&self) -> MutexGuard<'_, Body> {
        self.body.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub struct Backlog {
    /// What comes before the entries.
    earlier: Vec<Stretch>,
    earlier_is_sent: bool,
    entries: VecDeque<Arc<Entry>>,
}

impl Backlog {
    pub fn restored(earlier: Vec<Stretch>) -> Self {
        Self { earlier, ..Self::default() }
    }

    /// The commit of the last change, if there is any.
    pub fn push(&mut self, schema: Option<Arc<RowSchema>>, shaped: Shaped, gauge: &Gauge) -> Option<Lsn> {
        let events = &shaped.changes.events;
        let (first, last) = (mark(events.first()?), mark(events.last()?));
        let kept: usize = shaped.kept.iter().map(|kept| kept.text.len() + size_of_val(kept)).sum();
        let bytes = shaped.changes.rows.get_array_memory_size() + size_of_val(&events[..]) + kept;
        gauge.0.fetch_add(bytes, Ordering::Relaxed);
        let batch = Batch { schema, shaped, bytes, gauge: gauge.clone() };
        self.entries.push_back(Entry::new(first, last, Body::Memory(Arc::new(batch))));
        Some(last.0)
    }

    /// What the task has yet to be told of, and has a change in the range. An entry that goes on past it comes again.
    pub fn send(&mut self, commits: &Range<Lsn>) -> (Vec<Stretch>, Vec<Arc<Entry>>) {
        let earlier = if std::mem::replace(&mut self.earlier_is_sent, true) {
            Vec::new()
        } else {
            self.earlier.clone()
        };
        let unsent = self.entries.range(self.entries.partition_point(|entry| entry.is_sent())..);
        let mut entries: Vec<_> = unsent.take_while(|entry| entry.first.0 < commits.end).cloned().collect();
        entries.iter().for_each(|entry| entry.sent.store(entry.last.0 < commits.end, Ordering::Relaxed));
        entries.retain(|entry| entry.last.0 >= commits.start);
        (earlier, entries)
    }

    /// For a task that has forgotten what it was given.
    pub fn unsend(&mut self) {
        self.earlier_is_sent = false;
        for entry in &mut self.entries {
            // The task may still be at the old one.
            *entry = Entry::new(entry.first, entry.last, entry.body());
        }
    }

    /// Lets go of the changes that commit below a position.
    pub fn release(&mut self, below: Lsn) {
        self.earlier.retain(|stretch| stretch.commits.end > below);
        self.entries.drain(..self.entries.partition_point(|entry| entry.last.0 < below));
    }

    /// Lets go of all but the spooled changes in this range, since the stream is to send the rest again.
    pub fn cut_to(&mut self, series: &str, commits: Range<Lsn>) {
        *self = Self::restored(self.stretches(series, commits));
    }

    /// Where the spool has its changes in this range.
    pub fn stretches(&self, series: &str, commits: Range<Lsn>) -> Vec<Stretch> {
        let object = |entry: &Arc<Entry>| match *entry.lock() {
            Body::Spooled(Location { object, .. }) => Some(object),
            _ => None,
        };
        let mut objects: Vec<(u64, u64)> = Vec::new();
        for object in self.entries.iter().take_while(|entry| entry.first.0 < commits.end).filter_map(object) {
            match objects.last_mut() {
                Some((_, last)) if object <= *last + 1 => *last = object,
                _ => objects.push((object, object)),
            }
        }
        let start = self.earlier.last().map_or(commits.start, |last| last.commits.end.max(commits.start));
        let own = Stretch { series: series.into(), objects, commits: start..commits.end };
        self.earlier.iter().cloned().chain(Some(own).filter(|own| !own.objects.is_empty())).collect()
    }

    pub fn in_memory(&self) -> impl Iterator<Item = (&Arc<Entry>, Arc<Batch>)> {
        self.entries.iter().filter_map(|entry| match entry.body() {
            Body::Memory(batch) => Some((entry, batch)),
            _ => None,
        })
    }

    /// In memory.
    pub fn bytes(&self) -> usize {
        self.in_memory().map(|(_, batch)| batch.bytes).sum()
    }

    /// Frees the memory of what the task has applied. The commit of the last such change, if there is any.
    pub fn evict(&mut self) -> Option<Lsn> {
        let applied = self.entries.iter().take_while(|entry| entry.applied.load(Ordering::Relaxed));
        let mut last = None;
        for entry in applied.filter(|entry| matches!(*entry.lock(), Body::Memory(_))) {
            (*entry.lock(), last) = (Body::Evicted, Some(entry.last.0));
        }
        last
    }

    /// Takes note that one segment has these entries, which follow each other.
    pub fn set_spooled(&mut self, entries: &[Arc<Entry>], location: &Location) {
        entries.iter().for_each(|entry| *entry.lock() = Body::Spooled(location.clone()));
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return };
        let start = self.entries.partition_point(|entry| entry.first < first.first);
        let is_at =
            |index: usize, entry| self.entries.get(index).is_some_and(|there| Arc::ptr_eq(there, entry));
        // A table may wait for days, and its entries would fill the memory by themselves.
        if is_at(start, first) && is_at(start + entries.len() - 1, last) && !first.is_sent() {
            self.entries.drain(start + 1..start + entries.len());
            self.entries[start] = Entry::new(first.first, last.last, Body::Spooled(location.clone()));
        }
    }
}
