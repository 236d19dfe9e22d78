//! How a command fails.

use std::io;
use std::process::ExitCode;

use tailrace_crds::{Fault, Reason};

pub enum Exit {
    /// Needs a person: exit 1.
    Fault(Fault),
    /// The command has printed its own findings: exit 1.
    Reported,
    /// A bad call or manifest: exit 2.
    Usage(String),
    Io(io::Error),
}

impl From<Fault> for Exit {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<io::Error> for Exit {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub fn spell(level: &str, fault: &Fault) -> String {
    format!("{level}: {fault}\n  fix: {}", fault.fix)
}

impl Exit {
    pub fn report(self) -> ExitCode {
        let (text, code) = match self {
            Self::Fault(fault) => {
                (spell("error", &fault), if fault.reason == Reason::InvalidSpec { 2 } else { 1 })
            }
            Self::Reported => return ExitCode::FAILURE,
            Self::Usage(message) => (format!("error: {message}"), 2),
            // As when the output goes to `head`.
            Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
            Self::Io(error) => (format!("error: {error}"), 1),
        };
        eprintln!("{text}");
        ExitCode::from(code)
    }
}
