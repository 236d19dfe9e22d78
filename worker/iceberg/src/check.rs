//! Proves that the warehouse does what commits rest on.

use object_store::{Error, PutMode};
use tailrace_change::{Fault, Reason};
use tailrace_lake::Storage;

/// Writes, lists and deletes one object.
pub async fn probe(storage: &Storage, warehouse: &str) -> Result<(), Fault> {
    storage
        .probe(warehouse, |folder, uri| async move { try_out(storage, warehouse, &folder, &uri).await })
        .await
}

async fn try_out(storage: &Storage, warehouse: &str, folder: &str, uri: &str) -> Result<(), Fault> {
    let unfit = |what: &str| {
        Fault::stall(
            Reason::DestinationUnwritable,
            format!("the store of {warehouse} {what}, so two workers could overwrite each other's commits"),
            "use a store, or a release of it, with conditional writes and consistent listings",
        )
    };
    let (store, path) = storage.locate(uri)?;
    match store.put_opts(&path, "second".into(), PutMode::Create.into()).await {
        Ok(_) => return Err(unfit("ignores If-None-Match")),
        Err(Error::AlreadyExists { .. }) => {}
        Err(error) => return Err(storage.fault(uri, &error)),
    }
    if storage.read(uri).await? != Storage::PROBE || storage.list(folder).await?.is_empty() {
        return Err(unfit("does not show what was just written"));
    }
    Ok(())
}
