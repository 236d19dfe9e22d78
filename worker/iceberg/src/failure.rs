//! The faults that several modules report.

use std::fmt::Display;

use tailrace_crds::{Fault, Reason, TableName};

/// A file or reply that is not what the Iceberg specification describes.
pub fn unreadable(what: &str, cause: impl Display) -> Fault {
    Fault::stall(
        Reason::DestinationUnwritable,
        format!("{what} is not valid Iceberg: {cause}"),
        "restore it, or drop the table so that it is copied again",
    )
}

/// A change that the table's metadata does not admit.
pub fn inadmissible(table: &TableName, cause: impl Display) -> Fault {
    Fault::stall(
        Reason::DestinationUnwritable,
        format!("Iceberg table {table} cannot take this change: {cause}"),
        "rename the column with a transform, or drop the Iceberg table so that it is copied again",
    )
}

pub fn conflict(table: &TableName, what: &str) -> Fault {
    Fault::retry(
        Reason::CommitConflict,
        format!("another engine {what} Iceberg table {table}"),
        "none: the worker reads the table again and goes on",
    )
}

pub fn fenced(table: &TableName) -> Fault {
    Fault::retry(
        Reason::Fenced,
        format!("another worker has committed to Iceberg table {table}"),
        "run one worker for the pipeline",
    )
}
