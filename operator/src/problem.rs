use std::fmt;

use tailrace_crds::{Class, Fault};

/// A fault, or one of the troubles that only a pod in a cluster has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: &'static str,
    pub message: String,
    pub fix: String,
    pub class: Class,
}

impl Problem {
    pub fn stall(reason: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { reason, message: message.into(), fix: fix.into(), class: Class::Stall }
    }

    pub fn retry(reason: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { class: Class::Retry, ..Self::stall(reason, message, fix) }
    }
}

impl From<&Fault> for Problem {
    fn from(fault: &Fault) -> Self {
        Self { class: fault.class, ..Self::stall(fault.reason.as_str(), &fault.message, &fault.fix) }
    }
}

/// The words of `tailrace check`.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}\nfix: {}", self.reason, self.message, self.fix)
    }
}
