//! Makes sure that the stream has a table's changes from where the table starts.
//!
//! Before the minor releases of May 2025, a walsender that decodes a transaction which was open across an ALTER
//! PUBLICATION goes back to the old publication for good. One that starts after that commit is right. So on such a
//! server a copy waits for the open transactions to end, and for the stream to be started anew behind them.

use tailrace_change::{Fault, Lsn};

use super::Coordinator;
use super::context::Context;
use super::failures::Cause;
use crate::protocol::Command;

/// How sure it is that the walsender knows the table to be published. Only old minor releases go past `Unproven`.
#[derive(Clone, Copy, PartialEq)]
pub enum Joining {
    /// It has not been through a checkpoint since it was admitted.
    New,
    /// It has the changes up to here, and the stream is to be started anew for the rest.
    Replaying(Lsn),
    Unproven,
    /// For a position behind the write transactions that were running.
    AwaitingWriters(u64),
    /// To be started anew, here or later.
    AwaitingStream(Lsn),
    Proven,
}

impl Joining {
    pub fn allows_copy(self, cx: &Context) -> bool {
        self == Self::Proven || !cx.setup.may_miss_publication_changes
    }

    /// For a stream that goes back, and may decode again what misled it.
    pub fn start_over(&mut self, cx: &Context, skip_below: Lsn, position: Lsn) {
        if cx.setup.may_miss_publication_changes && *self != Self::New {
            *self = if skip_below > position { Self::Replaying(skip_below) } else { Self::Unproven };
        }
    }
}

impl Coordinator {
    /// The stream is to be started anew before any transaction that commits from here on.
    pub fn next_restart(&self) -> Option<Lsn> {
        let tables = self.tables().take_while(|_| self.cx.setup.may_miss_publication_changes);
        let restarts = tables.filter_map(|table| match table.joining {
            Joining::Replaying(position) | Joining::AwaitingStream(position) => Some(position),
            _ => None,
        });
        restarts.min()
    }

    pub(super) fn prove_joining(&mut self) {
        let (wait, mut is_awaited) = (self.cx.next_number(), false);
        let cx = &mut self.cx;
        for table in self.tables.values_mut().filter(|table| table.mapping.is_some()) {
            if table.joining == Joining::New {
                table.joining = Joining::Unproven;
                table.joining.start_over(cx, table.positions.skip_below, cx.cut);
            }
            if table.joining == Joining::Unproven
                && !table.joining.allows_copy(cx)
                && table.copy.is_some()
                && table.state.is_open()
            {
                (table.joining, is_awaited) = (Joining::AwaitingWriters(wait), true);
            }
        }
        if is_awaited {
            tracing::info!(
                "reconnecting before a copy, once the write transactions that are running have ended"
            );
            cx.command(Command::AwaitWriters(wait));
        }
    }

    pub(super) fn writers_ended(&mut self, wait: u64, position: &Result<Lsn, Fault>) {
        for table in self.tables.values_mut().filter(|table| table.joining == Joining::AwaitingWriters(wait))
        {
            table.joining =
                position.as_ref().map_or(Joining::Unproven, |position| Joining::AwaitingStream(*position));
            if let Err(fault) = position {
                table.fail(&mut self.cx, fault.clone(), Cause::Copy);
            }
        }
    }

    pub(super) fn stream_restarted(&mut self, position: Lsn) {
        for table in self.tables.values_mut() {
            table.joining = match table.joining {
                Joining::Replaying(until) if until <= position => Joining::Unproven,
                Joining::AwaitingStream(from) if from <= position => Joining::Proven,
                _ => continue,
            };
        }
        self.cx.is_hurried = true;
    }
}
