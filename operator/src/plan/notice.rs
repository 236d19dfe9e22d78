//! An Event that is yet to be recorded.

use super::conditions::shorten;

/// Kubernetes' limit.
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    pub note: String,
}

impl Notice {
    pub fn normal(reason: &str, note: &str) -> Self {
        Self { warning: false, reason: reason.into(), note: shorten(note, MAX_NOTE_BYTES) }
    }

    pub fn warning(reason: &str, note: &str) -> Self {
        Self { warning: true, ..Self::normal(reason, note) }
    }
}
