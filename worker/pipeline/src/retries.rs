//! The retry policy of the worker, of a table and of the state store.

use std::time::Duration;

use tailrace_change::Fault;
use tailrace_crds::Class;

const FIRST_DELAY: Duration = Duration::from_millis(250);
pub const LONGEST_DELAY: Duration = Duration::from_secs(15);
/// About 15 s of trying.
const ATTEMPTS_ONCE: u32 = 7;

/// When to try again after one fault after another.
#[derive(Default)]
pub struct Retries(pub u32);

impl Retries {
    /// Counts a fault, and says how long to wait. `took` is how long the attempt ran.
    pub fn after(&mut self, fault: &Fault, took: Duration) -> Duration {
        self.0 += 1;
        let delay = (FIRST_DELAY * (1 << (self.0 - 1).min(8))).min(LONGEST_DELAY);
        // Reading a large table up to the same bad row, over and over, would weigh on the source.
        let wasted = if self.0 > 1 { (took * 4).min(Duration::from_secs(3600)) } else { Duration::ZERO };
        if fault.class == Class::Stall { delay.max(Duration::from_secs(2)).max(wasted) } else { delay }
    }

    /// Whether a worker that is not to wait for a person has tried enough.
    pub fn are_spent(&self, fault: &Fault, once: bool) -> bool {
        fault.class == Class::Stall || (once && self.0 >= ATTEMPTS_ONCE)
    }
}
