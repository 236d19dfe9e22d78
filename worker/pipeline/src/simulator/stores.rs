//! The fake state store and spool.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use tailrace_change::{Fault, SpoolStore, StateEntry, StateStore};

use super::oracle;
use super::world::{Service, Shared};

#[async_trait]
impl StateStore for Shared {
    async fn read(&self, name: &str) -> Result<Option<StateEntry>, Fault> {
        self.request(Service::Store, |world| world.notes.get(name).cloned()).await
    }

    async fn write(&self, name: &str, note: &StateEntry) -> Result<bool, Fault> {
        self.request(Service::Store, |world| {
            let is_next = world.notes.get(name).map_or(0, |stored| stored.revision) + 1 == note.revision;
            world.notes.extend(is_next.then(|| (name.to_owned(), note.clone())));
            is_next
        })
        .await
    }
}

#[async_trait]
impl SpoolStore for Shared {
    async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Fault> {
        self.request(Service::Store, |world| {
            world.say("spooled".into());
            world.require(oracle::lacks(&bytes, "SECRET"));
            world.spool.insert(name.into(), bytes);
        })
        .await
    }

    async fn get(&self, name: &str, range: Range<u64>) -> Result<Option<Bytes>, Fault> {
        let part = |bytes: &Bytes| bytes.slice(range.start as usize..bytes.len().min(range.end as usize));
        self.request(Service::Store, |world| world.spool.get(name).map(part)).await
    }

    async fn list(&self) -> Result<Vec<(String, u64)>, Fault> {
        self.request(Service::Store, |world| {
            world.spool.iter().map(|(name, bytes)| (name.clone(), bytes.len() as u64)).collect()
        })
        .await
    }

    async fn delete(&self, names: &[String]) -> Result<(), Fault> {
        self.request(Service::Store, |world| world.spool.retain(|name, _| !names.contains(name))).await
    }
}
