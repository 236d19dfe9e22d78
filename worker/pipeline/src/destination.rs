//! Either kind of destination. The rest of the pipeline sees only what it can do.

use std::sync::Arc;
use std::time::Duration;

use tailrace_change::{Changes, Checkpoint, EventSink, Fault, Sink, TableName, TableSink, Written};

/// Tables that commit together wait this long for one that hangs.
pub const LONGEST_GROUP_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Destination {
    Tables(Arc<dyn TableSink>),
    Events(Arc<dyn EventSink>),
}

/// When readers see what a destination is given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    /// At each table's commit.
    ByTable,
    /// At one commit for all tables.
    Together,
    /// At once, in the order of the stream, and for good.
    Immediate,
}

impl Destination {
    pub fn sink(&self) -> &dyn Sink {
        match self {
            Self::Tables(sink) => &**sink,
            Self::Events(sink) => &**sink,
        }
    }

    /// `None` if it keeps no rows, so that there is nothing to rewrite, merge, compact or purge.
    pub fn tables(&self) -> Option<&dyn TableSink> {
        match self {
            Self::Tables(sink) => Some(&**sink),
            Self::Events(_) => None,
        }
    }

    pub(crate) fn delivery(&self) -> Delivery {
        match self {
            Self::Tables(sink) if sink.commits_together() => Delivery::Together,
            Self::Tables(_) => Delivery::ByTable,
            Self::Events(_) => Delivery::Immediate,
        }
    }

    /// Answers for each table in turn.
    pub(crate) async fn write(&self, changes: Vec<(TableName, Changes)>) -> Vec<Result<Written, Fault>> {
        let mut answers = Vec::new();
        match self {
            Self::Tables(sink) => {
                for (target, changes) in changes {
                    answers.push(sink.write(&target, changes).await);
                }
            }
            Self::Events(sink) => match (changes.len(), sink.send(changes).await) {
                (_, Ok(written)) => answers.extend(written.into_iter().map(Ok)),
                (count, Err(fault)) => answers.resize(count, Err(fault)),
            },
        }
        answers
    }

    /// Commits tables that are prepared, and answers for each in turn.
    pub(crate) async fn publish(&self, tables: Vec<(TableName, Checkpoint)>) -> Vec<Result<(), Fault>> {
        match self {
            Self::Tables(sink) => {
                sink.publish(&Vec::from_iter(tables.into_iter().map(|(target, _)| target))).await
            }
            Self::Events(sink) => {
                let count = tables.len();
                vec![sink.confirm(tables).await; count]
            }
        }
    }
}
