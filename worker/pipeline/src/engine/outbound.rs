//! What lies between the reader and the destination for one table: its backlog, its task and its copy.

use std::sync::Arc;

use tailrace_change::{CopySink, TableName};
use tokio::sync::{RwLock, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::copy::Touched;
use crate::counters::TableCounters;
use crate::spool::{Backlog, Kind, Stretch};
use crate::tasks::{Job, TableTask};

pub struct Outbound {
    pub target: TableName,
    pub counters: Arc<TableCounters>,
    pub task: TableTask,
    pub rows: Backlog,
    /// The keys that have changed during its copy, for the spool.
    pub keys: Backlog,
    /// The same, for the copy. With those that an earlier worker spooled.
    pub touched: Option<(Arc<Touched>, Vec<Stretch>)>,
    /// Where its task puts the sink of its copy.
    pub copy_sink: watch::Sender<Option<Arc<dyn CopySink>>>,
    /// Ends the copy that is running, and says when it has come to rest.
    pub copy: Option<(CancellationToken, Arc<RwLock<()>>)>,
}

impl Outbound {
    pub fn new(target: TableName, counters: Arc<TableCounters>, task: TableTask) -> Self {
        let (rows, keys, touched, copy_sink, copy) = Default::default();
        Self { target, counters, task, rows, keys, touched, copy_sink, copy }
    }

    pub fn backlog(&mut self, kind: Kind) -> &mut Backlog {
        match kind {
            Kind::Rows => &mut self.rows,
            Kind::Keys => &mut self.keys,
        }
    }

    pub fn cancel_copy(&mut self) {
        if let Some((ended, at_work)) = self.copy.take() {
            ended.cancel();
            self.task.give(Job::AwaitCopy(at_work));
        }
        self.copy_sink = watch::Sender::default();
    }

    /// Its task lets go of the target.
    pub fn end(mut self) -> AbortOnDropHandle<()> {
        self.cancel_copy();
        self.task.end()
    }

    /// The target stays loaded, so that its index serves the next start.
    pub fn abort(self) -> AbortOnDropHandle<()> {
        self.task.abort()
    }
}
