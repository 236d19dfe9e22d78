//! Small data files that stay in memory, because their rows may be stored in a catalog instead.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use object_store::memory::InMemory;
use tailrace_crds::Fault;

use super::Storage;

/// For the whole process.
const BUDGET_BYTES: u64 = 32 << 20;
static HELD_BYTES: AtomicU64 = AtomicU64::new(0);

pub(super) type HeldFiles = HashMap<String, Arc<Held>>;

#[derive(Default)]
pub(super) struct Held {
    pub store: Arc<InMemory>,
    bytes: AtomicU64,
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(*self.bytes.get_mut(), Ordering::Relaxed);
    }
}

/// The share of the budget that is in use.
pub(crate) fn held_percent() -> u64 {
    HELD_BYTES.load(Ordering::Relaxed) * 100 / BUDGET_BYTES
}

impl Storage {
    pub(super) fn held(&self) -> MutexGuard<'_, HeldFiles> {
        self.1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The same storage, with the files that are held now. From here on each holds and lets go by itself.
    pub fn fork(&self) -> Self {
        Self(self.0.clone(), Arc::new(Mutex::new(self.held().clone())))
    }

    /// What is written to `uri` stays in memory.
    pub(crate) fn hold(&self, uri: &str) {
        self.held().insert(uri.to_owned(), Arc::default());
    }

    /// Counts a finished file against the budget. False if it is not held.
    pub(crate) fn account(&self, uri: &str, bytes: u64) -> bool {
        let Some(held) = self.held().get(uri).cloned() else { return false };
        held.bytes.fetch_add(bytes, Ordering::Relaxed);
        HELD_BYTES.fetch_add(bytes, Ordering::Relaxed);
        true
    }

    pub fn is_held(&self, uri: &str) -> bool {
        self.held().contains_key(uri)
    }

    /// False if it was not held.
    pub fn let_go(&self, uri: &str) -> bool {
        self.held().remove(uri).is_some()
    }

    /// Moves a held file to the place that it is named after.
    pub async fn publish(&self, uri: &str) -> Result<(), Fault> {
        let content = self.read(uri).await?;
        self.let_go(uri);
        self.write(uri, content).await
    }
}
