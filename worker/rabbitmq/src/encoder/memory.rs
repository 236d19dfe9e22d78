//! What `remember` keeps of one table: for each key, a line of `"origin" TAB json` for each column.
//!
//! A column goes by its origin, so that a rename keeps its values and a new column of the same name has none.

use std::sync::Arc;

use tailrace_change::{Fault, TableDef};

use crate::image::Image;
use crate::json::quoted;
use crate::state::{Handle, TableFile};

#[derive(Clone, Copy)]
pub enum Start {
    /// With what the table remembers.
    Resume,
    /// With nothing, for a copy.
    Empty,
}

pub struct Memory {
    state: Arc<TableFile>,
    /// `None` if nothing is remembered.
    map: Option<Handle>,
    key: Vec<usize>,
    /// Each remembered column, and how its line starts.
    columns: Vec<(usize, String)>,
}

impl Memory {
    pub fn new(
        table: &TableDef,
        remember: &[usize],
        state: Arc<TableFile>,
        start: Start,
    ) -> Result<Self, Fault> {
        let origin = |column: usize| quoted(&table.columns[column].origin);
        let keyed_by = (!remember.is_empty())
            .then(|| table.key.iter().map(|&column| origin(column)).collect::<String>());
        let columns = remember.iter().map(|&column| (column, origin(column) + "\t")).collect();
        let handle = match start {
            Start::Resume => state.resume(&table.target, keyed_by)?,
            Start::Empty => state.restart(&table.target, keyed_by),
        };
        Ok(Self { map: (!remember.is_empty()).then_some(handle), state, key: table.key.clone(), columns })
    }

    pub fn keep(&self, image: &Image) -> Result<(), Fault> {
        let Some((map, key)) = self.place(image)? else { return Ok(()) };
        let mut lines = Vec::new();
        for (column, label) in &self.columns {
            if let Some(json) = image.json(*column)? {
                lines.extend([label.as_bytes(), &json, b"\n"].concat());
            }
        }
        self.state.put(map, &key, &lines)
    }

    /// Forgets the row, and gives the JSON of the columns that it had.
    pub fn take(&self, image: &Image) -> Result<Vec<(usize, Vec<u8>)>, Fault> {
        let Some((map, key)) = self.place(image)? else { return Ok(Vec::new()) };
        let lines = self.state.take(map, &key)?.unwrap_or_default();
        let recall = |(column, label): &(usize, String)| {
            let json =
                lines.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(label.as_bytes()))?;
            Some((*column, json.to_vec()))
        };
        Ok(self.columns.iter().filter_map(recall).collect())
    }

    pub fn forget_all(&self) -> Result<(), Fault> {
        self.map.as_ref().map_or(Ok(()), |map| self.state.clear(map))
    }

    fn place(&self, image: &Image) -> Result<Option<(&Handle, Vec<u8>)>, Fault> {
        let Some(map) = &self.map else { return Ok(None) };
        let values =
            self.key.iter().map(|&column| image.json(column)).collect::<Result<Option<Vec<_>>, _>>()?;
        Ok(values.map(|values| (map, values.join(&b','))))
    }
}
