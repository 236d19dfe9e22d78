//! The loop that keeps a destination exact: tables' states, commit rounds and acknowledgement.

mod bookmark;
mod check;
mod continuity;
mod exclusions;
mod handover;
mod history;
mod journal;
mod key_bounds;
mod labels;
mod objects;
mod pace;
mod plan;
mod proof;
mod record;
#[cfg(test)]
mod samples;
mod session;
mod shaping;
mod spool;
mod stall;
mod status;
mod table;
mod target;
mod touched;
mod verdict;
mod verify;
mod wave;
mod witness;
mod worker;

pub use check::{Findings, check};
pub use journal::request_resync;
pub use stall::check_stall;
pub use status::{Status, Totals};
pub use verify::{Comparison, Difference, Mismatch, NotCompared, Verified, verify};
pub use worker::{OpenDestination, Worker};
