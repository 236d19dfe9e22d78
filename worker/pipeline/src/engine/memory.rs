//! Keeps the backlogs within their memory. The stream waits for that only while a task is making headway.

use std::time::Duration;

use tokio::time::Instant;

use super::{Engine, TICK};
use crate::destination::Delivery;
use crate::protocol::{Event, Finding};

/// After this long with no memory freed, what waits for a task goes to the spool.
const STUCK_AFTER: Duration = Duration::from_secs(3);

impl Engine {
    pub(super) async fn make_room(&mut self) {
        if self.gauge.bytes() <= self.batch_bytes {
            return;
        }
        let (mut least, mut freed_at) = (self.gauge.bytes(), Instant::now());
        let (shared, mut standing_by) = (self.shared.clone(), Some(self.source.stand_by()));
        loop {
            self.evict();
            if self.gauge.bytes() <= self.batch_bytes || self.ended.is_some() {
                return;
            }
            if self.gauge.bytes() < least {
                (least, freed_at) = (self.gauge.bytes(), Instant::now());
            }
            if !self.is_spilling_in_vain(freed_at) {
                self.step(Event::MemoryFull { is_stuck: freed_at.elapsed() >= STUCK_AFTER });
            }
            let lost = async {
                match &mut standing_by {
                    Some(standing_by) => standing_by.await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                Some(event) = self.events.recv() => self.hear(event),
                () = shared.applied.notified() => continue,
                // A lake's writes may as well finish, but a broker can block for ever.
                fault = lost => match shared.destination.delivery() {
                    Delivery::Immediate => self.ended = Some(Err(fault)),
                    _ => standing_by = None,
                },
                () = tokio::time::sleep(TICK) => {}
            }
            self.hear_all();
            self.tick();
        }
    }

    /// Whether the spool could free nothing, because all that is in memory is about to be applied.
    fn is_spilling_in_vain(&self, freed_at: Instant) -> bool {
        let mut held = self
            .coordinator
            .tables()
            .filter(|table| !table.commits_soon())
            .filter_map(|table| self.tables.get(&table.id));
        let has_held =
            held.any(|table| table.rows.in_memory().chain(table.keys.in_memory()).next().is_some());
        !has_held && (freed_at.elapsed() < STUCK_AFTER || self.gauge.bytes() == 0)
    }

    /// Lets go of changes that their task has applied, the largest first. If the commit then fails, the slot sends them again.
    fn evict(&mut self) {
        let prompt = self.coordinator.tables().filter(|table| table.commits_soon());
        let size = |id| {
            Some((self.tables.get(&id)?.rows.in_memory().map(|(_, batch)| batch.bytes).sum::<usize>(), id))
        };
        let mut sizes: Vec<_> =
            prompt.filter_map(|table| size(table.id)).filter(|(bytes, _)| *bytes > 0).collect();
        sizes.sort();
        while let Some((_, id)) = sizes.pop().filter(|_| self.gauge.bytes() > self.batch_bytes / 2) {
            if let Some(commit) = self.tables.get_mut(&id).and_then(|table| table.rows.evict()) {
                self.step(Event::Read(id, Finding::Evicted(commit)));
            }
        }
    }
}
