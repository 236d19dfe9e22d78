//! Which faults a destination may wait out, where starting again would repeat its output.

use std::sync::Arc;

use crate::Fault;

type Report = Arc<dyn Fn(Option<&Fault>) + Send + Sync>;

/// Back-pressure is always waited out. A lake waits out nothing, since it loses nothing by starting again.
#[derive(Clone, Default)]
pub struct RetryPolicy {
    /// Those that need a person.
    pub with_stalls: bool,
    /// A destination that cannot be reached.
    pub with_outages: bool,
    /// Told of the fault for as long as it lasts, and then of `None`.
    pub report: Option<Report>,
}
