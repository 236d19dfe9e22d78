//! One row as far as it is known.

use arrow::array::RecordBatch;
use tailrace_change::Fault;

use crate::json;

pub struct Image<'a> {
    pub rows: &'a RecordBatch,
    pub row: usize,
    /// The columns that PostgreSQL did not send, in order.
    pub unsent: Vec<usize>,
    /// JSON for some of those, from what was remembered.
    pub recalled: Vec<(usize, Vec<u8>)>,
}

impl<'a> Image<'a> {
    pub fn new(rows: &'a RecordBatch, row: usize, unsent: Vec<usize>) -> Self {
        Self { rows, row, unsent, recalled: Vec::new() }
    }

    pub fn was_sent(&self, column: usize) -> bool {
        self.unsent.binary_search(&column).is_err()
    }

    pub fn has(&self, column: usize) -> bool {
        self.was_sent(column) || self.recalled(column).is_some()
    }

    fn recalled(&self, column: usize) -> Option<&[u8]> {
        self.recalled.iter().find(|(recalled, _)| *recalled == column).map(|(_, json)| json.as_slice())
    }

    pub fn json(&self, column: usize) -> Result<Option<Vec<u8>>, Fault> {
        let mut out = Vec::new();
        self.write(&mut out, column)?;
        Ok(self.has(column).then_some(out))
    }

    /// Writes an object of those `columns` that it has. `labels` are all the columns' names, as `"name":`.
    pub fn write_object(
        &self,
        out: &mut Vec<u8>,
        labels: &[String],
        columns: impl Iterator<Item = usize>,
    ) -> Result<(), Fault> {
        out.push(b'{');
        for (index, column) in columns.filter(|&column| self.has(column)).enumerate() {
            out.extend((index > 0).then_some(b','));
            out.extend_from_slice(labels[column].as_bytes());
            self.write(out, column)?;
        }
        out.push(b'}');
        Ok(())
    }

    fn write(&self, out: &mut Vec<u8>, column: usize) -> Result<(), Fault> {
        if self.was_sent(column) {
            return json::value(out, self.rows.column(column), self.row);
        }
        out.extend_from_slice(self.recalled(column).unwrap_or_default());
        Ok(())
    }
}
