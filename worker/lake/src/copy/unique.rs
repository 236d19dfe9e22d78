//! Looks for a key that a copy has twice, where the source does not rule that out.

use futures::TryStreamExt;
use roaring::RoaringBitmap;
use tailrace_change::{Fault, TableDef, scratch_fault};

use crate::apply::repeated_key;
use crate::budget::Budget;
use crate::files::{FileId, Location};
use crate::index::{KeyIndex, Probe, fingerprints};
use crate::reader::{DataFileReader, live_rows};
use crate::{DataFile, Field, Layout};

pub(super) struct SeenKeys {
    index: KeyIndex,
}

impl SeenKeys {
    pub fn new(budget: &Budget) -> Self {
        // The stream's tables have the rest of the budget.
        Self { index: KeyIndex::new(budget.resources.scratch.clone(), budget.indexes.share(4)) }
    }

    /// Takes closed files only, since the rows of a writer that was given up are read again.
    pub async fn add(
        &mut self,
        table: &TableDef,
        layout: &Layout,
        id: FileId,
        file: &DataFile,
    ) -> Result<(), Fault> {
        let fields: Vec<Field> = table.key.iter().map(|&column| layout.fields[column].clone()).collect();
        let reader = DataFileReader::open(&layout.storage, file).await?;
        let mut batches = reader.read(&fields, &live_rows(file, &RoaringBitmap::new()))?;
        let mut start = 0;
        while let Some(rows) = batches.try_next().await? {
            let mut keys =
                Vec::from_iter(fingerprints(rows.columns(), rows.num_rows())?.into_iter().zip(0..));
            keys.sort_unstable();
            let probes = Vec::from_iter(keys.iter().map(|&(key, _)| Probe { key, wanted: 1 }));
            let repeated = match keys.windows(2).position(|pair| pair[0].0 == pair[1].0) {
                None => self
                    .index
                    .find(&probes, &|_| true, &|_| true)
                    .map_err(scratch_fault)?
                    .first()
                    .map(|found| found.0),
                within_batch => within_batch,
            };
            if let Some(place) = repeated {
                return Err(repeated_key(
                    table,
                    &rows,
                    &Vec::from_iter(0..fields.len()),
                    keys[place].1 as usize,
                ));
            }
            for (key, row) in keys {
                self.index.insert(key, Location { file: id, row: start + row });
            }
            start += rows.num_rows() as u32;
            self.index.keep_to_budget(&|_| true).map_err(scratch_fault)?;
        }
        Ok(())
    }
}
