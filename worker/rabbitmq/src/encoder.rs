//! Turns one table's changes into messages.

mod memory;

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use tailrace_change::{Changes, Fault, MessageDef, Op, TableDef, TableName, internal};
use tailrace_crds::Operation;

use self::memory::Memory;
pub use self::memory::Start;
use crate::envelope::{Envelope, Origin, Stamp};
use crate::image::Image;
use crate::message::{Kind, Message};
use crate::routing::Router;
use crate::state::TableFile;

pub struct Encoder {
    table: TableDef,
    source: Arc<TableName>,
    messages: MessageDef,
    content_type: Arc<str>,
    envelope: Envelope,
    router: Router,
    memory: Memory,
}

impl Encoder {
    pub fn new(
        table: &TableDef,
        origin: &Origin,
        state: Arc<TableFile>,
        start: Start,
    ) -> Result<Self, Fault> {
        let messages = table.messages.clone().ok_or_else(|| internal("a table was planned for a lake"))?;
        Ok(Self {
            source: Arc::new(table.source.clone()),
            content_type: messages.payload.as_ref().map_or("application/json", |(_, kind)| kind).into(),
            envelope: Envelope::new(table, origin),
            router: Router::new(messages.routing_key.clone(), &table.target),
            memory: Memory::new(table, &messages.remember, state, start)?,
            table: table.clone(),
            messages,
        })
    }

    pub fn copied(&self, rows: &RecordBatch, row: usize, stamp: Stamp) -> Result<Message, Fault> {
        let image = Image::new(rows, row, Vec::new());
        self.memory.keep(&image)?;
        self.message('r', stamp, None, Some(&image))
    }

    /// A change of key is two messages, and a kind of change that is not wanted is none.
    pub fn change(&self, changes: &Changes, row: usize) -> Result<[Option<Message>; 2], Fault> {
        let event = &changes.events[row];
        let mut image = self.image(changes, row);
        let (operation, op, before, after) = match event.op {
            Op::Before => return Ok([None, None]),
            Op::Update => return self.update(changes, row, image),
            Op::Insert => {
                self.memory.keep(&image)?;
                (Operation::Insert, 'c', None, Some(&image))
            }
            Op::Delete => {
                image.recalled = self.memory.take(&image)?;
                (Operation::Delete, 'd', Some(&image), None)
            }
            Op::Truncate => {
                self.memory.forget_all()?;
                (Operation::Truncate, 't', None, None)
            }
        };
        let message = self.wants(operation).then(|| self.message(op, Stamp::of(event), before, after));
        Ok([message.transpose()?, None])
    }

    fn update(&self, changes: &Changes, row: usize, mut new: Image) -> Result<[Option<Message>; 2], Fault> {
        let old_row = row.checked_sub(1).filter(|&old| changes.events[old].op == Op::Before);
        let mut old = old_row.map(|row| self.image(changes, row));
        let keys = old.as_ref().map(|old| Ok::<_, Fault>((self.key(old)?, self.key(&new)?))).transpose()?;
        let moved = keys.filter(|(old, new)| old != new);
        match &mut old {
            Some(old) if moved.is_some() => {
                old.recalled = self.memory.take(old)?;
                new.recalled = old.recalled.clone();
            }
            _ if self.messages.remember.iter().any(|&column| !new.was_sent(column)) => {
                new.recalled = self.memory.take(&new)?
            }
            _ => {}
        }
        self.memory.keep(&new)?;
        if !self.wants(Operation::Update) {
            return Ok([None, None]);
        }
        let stamp = Stamp::of(&changes.events[row]);
        let Some(((old_key, new_key), old)) = moved.zip(old.as_ref()) else {
            let whole = old.as_ref().filter(|old| !changes.events[old.row].key_only);
            return Ok([Some(self.message('u', stamp, whole, Some(&new))?), None]);
        };
        let delete = self.message('d', Stamp::of(&changes.events[old.row]), Some(old), None)?;
        let create = self.message('c', stamp, None, Some(&new))?;
        Ok([
            Some(Message { other_key: Some(("__debezium.newkey", new_key)), ..delete }),
            Some(Message { other_key: Some(("__debezium.oldkey", old_key)), ..create }),
        ])
    }

    fn wants(&self, operation: Operation) -> bool {
        self.messages.operations.contains(&operation)
    }

    fn image<'a>(&self, changes: &'a Changes, row: usize) -> Image<'a> {
        let absent = &changes.absent[changes.absent.partition_point(|(absent, _)| *absent < row)..];
        let mut unsent: Vec<usize> =
            absent.iter().take_while(|(absent, _)| *absent == row).map(|(_, column)| *column).collect();
        if changes.events[row].key_only {
            // A replica identity has no NULL, so one here means that the identity has changed since.
            let is_unsent = |&column: &usize| {
                !self.messages.in_identity[column]
                    || (self.table.key.contains(&column) && changes.rows.column(column).is_null(row))
            };
            unsent.extend((0..self.table.columns.len()).filter(is_unsent));
        }
        unsent.sort_unstable();
        unsent.dedup();
        Image::new(&changes.rows, row, unsent)
    }

    fn key(&self, image: &Image) -> Result<Vec<u8>, Fault> {
        let mut key = Vec::new();
        if !self.table.key.is_empty() {
            image.write_object(&mut key, &self.envelope.labels, self.table.key.iter().copied())?;
        }
        Ok(key)
    }

    fn message(
        &self,
        op: char,
        stamp: Stamp,
        before: Option<&Image>,
        after: Option<&Image>,
    ) -> Result<Message, Fault> {
        let row = after.or(before);
        let (body, unavailable) = match (&self.messages.payload, row) {
            (Some((column, _)), Some(row)) => {
                (payload(row, *column)?, Vec::from_iter((!row.has(*column)).then_some(*column)))
            }
            _ => {
                let lacking =
                    row.iter().flat_map(|row| row.unsent.iter().copied().filter(|&column| !row.has(column)));
                (self.envelope.body(op, &stamp, before, after)?, lacking.collect())
            }
        };
        let mut needed = self.router.columns().chain(self.messages.remember.iter().copied());
        Ok(Message {
            table: self.source.clone(),
            routing_key: self.router.key(op, row)?,
            body,
            content_type: self.content_type.clone(),
            key: row.map(|row| self.key(row)).transpose()?.unwrap_or_default(),
            other_key: None,
            kind: match op {
                'r' => Kind::Copied,
                't' => Kind::Truncate,
                _ => Kind::Change,
            },
            unmapped: op == 'd' && needed.any(|column| unavailable.contains(&column)),
            unavailable: unavailable.iter().map(|&column| self.table.columns[column].name.clone()).collect(),
            id: stamp.id,
            time: stamp.time,
        })
    }
}

/// Text and bytes as they are, NULL as nothing, and anything else as JSON.
fn payload(image: &Image, column: usize) -> Result<Vec<u8>, Fault> {
    let array = image.rows.column(column);
    Ok(match array.data_type() {
        _ if array.is_null(image.row) => Vec::new(),
        DataType::Utf8 => array.as_string::<i32>().value(image.row).into(),
        DataType::Binary => array.as_binary::<i32>().value(image.row).into(),
        _ => image.json(column)?.unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests;
