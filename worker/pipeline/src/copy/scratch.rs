//! Keeps changes on the scratch disk.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::path::PathBuf;

use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use tailrace_change::{Changes, Fault, scratch_fault};

use crate::spool::{pack, unpack};

pub struct ScratchWriter {
    scratch: PathBuf,
    writer: Option<StreamWriter<BufWriter<File>>>,
}

/// A log that takes no more changes.
pub struct ScratchLog(Option<File>);

impl ScratchWriter {
    pub fn new(scratch: PathBuf) -> Self {
        Self { scratch, writer: None }
    }

    pub fn push(&mut self, changes: &Changes) -> Result<(), Fault> {
        let mut write = || {
            let batch = pack(changes)?;
            let writer = match &mut self.writer {
                Some(writer) => writer,
                none => {
                    let file = tempfile::tempfile_in(&self.scratch)?;
                    none.insert(StreamWriter::try_new_buffered(file, batch.schema_ref())?)
                }
            };
            writer.write(&batch)
        };
        write().map_err(scratch_fault)
    }

    pub fn finish(self) -> Result<ScratchLog, Fault> {
        let file = |writer: StreamWriter<BufWriter<File>>| {
            writer.into_inner().map_err(scratch_fault)?.into_inner().map_err(scratch_fault)
        };
        Ok(ScratchLog(self.writer.map(file).transpose()?))
    }
}

impl ScratchLog {
    /// The changes from the first on. One reading must end before the next starts.
    pub fn read(&self) -> Result<impl Iterator<Item = Result<Changes, Fault>> + use<>, Fault> {
        let open = |file: &File| -> Result<StreamReader<BufReader<File>>, ArrowError> {
            let mut file = file.try_clone()?;
            file.rewind()?;
            StreamReader::try_new_buffered(file, None)
        };
        let reader = self.0.as_ref().map(open).transpose().map_err(scratch_fault)?;
        Ok(reader.into_iter().flatten().map(|batch| batch.and_then(unpack).map_err(scratch_fault)))
    }
}
