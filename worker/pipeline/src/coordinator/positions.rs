//! How far one table has come, in the destination and in the spool.

use std::time::Instant;

use tailrace_change::Lsn;

/// A position below which some work is done. It follows the checkpoints for as long as there is none to do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watermark {
    pub reached: Lsn,
    /// The checkpoint before which the last work came.
    due: Lsn,
    /// Whether work has come since the last checkpoint.
    has_new: bool,
}

impl Watermark {
    pub fn at(reached: Lsn) -> Self {
        Self { reached, ..Self::default() }
    }

    pub fn has_new(&self) -> bool {
        self.has_new
    }

    pub fn is_behind(&self) -> bool {
        self.reached < self.due
    }

    fn checkpoint(&mut self, cut: Lsn) {
        if std::mem::take(&mut self.has_new) {
            self.due = self.due.max(cut);
        }
        self.reach(Lsn(0), cut);
    }

    /// `cut` is the last checkpoint.
    fn reach(&mut self, position: Lsn, cut: Lsn) {
        self.reached = self.reached.max(position);
        if !self.is_behind() {
            self.reached = self.reached.max(cut);
        }
    }
}

#[derive(Debug, Default)]
pub struct Positions {
    /// The reader leaves out transactions that commit below this.
    pub skip_below: Lsn,
    /// The task is to be given nothing below this.
    pub applied_below: Lsn,
    /// Its position in the destination, while its backlog carries on from there.
    pub committed: Option<Lsn>,
    /// The position of its stored checkpoint, if that cannot be trusted.
    pub doubted: Option<Lsn>,
    /// Its changes are in the destination or the spool. The slot may not pass this.
    pub durable: Watermark,
    /// Its changes are in the destination.
    pub complete: Watermark,
    /// Set while the spool has something that the destination lacks: up to where.
    pub spooled: Option<Lsn>,
    /// The commit of the last row in its backlog.
    pub last_row: Option<Lsn>,
    /// The commit of the last change that only its task has.
    pub evicted: Option<Lsn>,
    /// Set while the reader only watches for its changes.
    pub stranded: Option<Stranded>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Stranded {
    /// Set once a change was passed over. From then on the slot has to send it again.
    pub missed_since: Option<Instant>,
}

impl Positions {
    pub fn has_missed(&self) -> bool {
        self.stranded.is_some_and(|stranded| stranded.missed_since.is_some())
    }

    pub fn note_work(&mut self) {
        (self.durable.has_new, self.complete.has_new) = (true, true);
    }

    pub fn checkpoint(&mut self, cut: Lsn) {
        if !self.has_missed() {
            self.durable.checkpoint(cut);
            self.complete.checkpoint(cut);
        }
    }

    pub fn note_spooled(&mut self, through: Lsn, cut: Lsn) {
        self.spooled = self.spooled.max(Some(through));
        self.durable.reach(through, self.bounded(cut));
    }

    pub fn note_committed(&mut self, position: Lsn, cut: Lsn) {
        let cut = self.bounded(cut);
        self.durable.reach(position, cut);
        self.complete.reach(position, cut);
        self.spooled.take_if(|through| *through <= position);
        self.last_row.take_if(|commit| *commit < position);
        self.evicted.take_if(|commit| *commit < position);
    }

    /// For a table that is to take the stream again from what is durable.
    pub fn rewind(&mut self) {
        (self.skip_below, self.stranded) = (self.durable.reached, None);
        (self.durable, self.complete) =
            (Watermark::at(self.skip_below), Watermark { due: self.skip_below, ..self.complete });
        self.note_work();
    }

    /// A checkpoint says nothing of a table that missed changes before it.
    fn bounded(&self, cut: Lsn) -> Lsn {
        if self.has_missed() { Lsn(0) } else { cut }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slot_follows_an_idle_table_and_waits_for_a_changed_one() {
        let mut positions = Positions::default();
        positions.checkpoint(Lsn(10));
        positions.note_work();
        positions.checkpoint(Lsn(20));
        positions.checkpoint(Lsn(30));
        assert_eq!(positions.durable.reached, Lsn(10));
        positions.note_spooled(Lsn(20), Lsn(30));
        assert_eq!((positions.durable.reached, positions.complete.reached), (Lsn(30), Lsn(10)));

        positions.stranded = Some(Stranded { missed_since: Some(Instant::now()) });
        positions.checkpoint(Lsn(40));
        positions.note_committed(Lsn(30), Lsn(40));
        assert_eq!((positions.durable.reached, positions.complete.reached), (Lsn(30), Lsn(30)));
    }
}
