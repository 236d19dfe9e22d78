//! The replication connection. A task of its own reads it and answers the server, so that a slow
//! destination never lets it time out.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend::CopyData;
use tailrace_change::{Fault, Lsn, SourceIdentity, internal};
use tailrace_crds::{quote_ident, quote_literal};
use tailrace_postgres::Endpoint;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

use crate::pgoutput::{Malformed, Reader};
use crate::wire::{Wire, split_body};

const READ_AHEAD_BYTES: usize = 32 << 20;
const STATUS_INTERVAL: Duration = Duration::from_millis(500);
const SHORTEST_SILENCE: Duration = Duration::from_secs(10);
const DEFAULT_SILENCE: Duration = Duration::from_secs(60);

pub struct ReplicationConnection {
    wire: Wire,
    read_ahead: usize,
}

impl ReplicationConnection {
    pub async fn connect(endpoint: &Endpoint) -> Result<Self, Fault> {
        Ok(Self { wire: Wire::connect(endpoint, true).await?, read_ahead: READ_AHEAD_BYTES })
    }

    /// Lowers how far the server may run ahead while the stream's reader is writing or committing.
    pub fn limit_read_ahead(&mut self, bytes: usize) {
        self.read_ahead = bytes.min(READ_AHEAD_BYTES);
    }

    pub async fn identify(&mut self) -> Result<SourceIdentity, Fault> {
        let rows = self.wire.query("IDENTIFY_SYSTEM").await?;
        Ok(SourceIdentity {
            system_id: self.wire.value(&rows, 0)?,
            timeline: self.wire.value(&rows, 1)?,
            database: self.wire.value(&rows, 3)?,
            timeline_start: None,
        })
    }

    /// The timelines before the current one, oldest first, each with the position where the server left it.
    pub async fn earlier_timelines(&mut self, current: u32) -> Result<Vec<(u32, Lsn)>, Fault> {
        if current == 1 {
            return Ok(Vec::new());
        }
        let Ok(rows) = self.wire.query(&format!("TIMELINE_HISTORY {current}")).await else {
            // A server runs without its history file, as after pg_resetwal.
            return self.wire.results().await.map(|_| Vec::new());
        };
        let history: String = self.wire.value(&rows, 1)?;
        let fork = |line: &str| {
            let mut words = line.split_whitespace();
            Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?))
        };
        Ok(history.lines().filter_map(fork).collect())
    }

    /// Copies a slot, which may be in use, to a temporary one that ends with this session.
    pub async fn copy_slot(&mut self, slot: &str, copy: &str) -> Result<(), Fault> {
        let [slot, copy] = [slot, copy].map(quote_literal);
        self.wire
            .query(&format!("SELECT pg_copy_logical_replication_slot({slot}, {copy}, true)"))
            .await
            .map(drop)
    }

    /// Streams from the slot's confirmed position.
    pub async fn stream(mut self, slot: &str, publication: &str) -> Result<ReplicationStream, Fault> {
        let rows =
            self.wire.query("SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'").await?;
        // A server that is busy decoding may stay silent for half of its own timeout.
        let silence = match self.wire.value(&rows, 0)? {
            0 => DEFAULT_SILENCE,
            millis => Duration::from_millis(millis).max(SHORTEST_SILENCE),
        };
        // The replication grammar has no E'' strings, so a quote is the only thing to escape.
        let names = quote_ident(publication).replace('\'', "''");
        let options = format!("proto_version '1', publication_names '{names}'");
        let command = format!("START_REPLICATION SLOT {} LOGICAL 0/0 ({options})", quote_ident(slot));
        self.wire.start_copy(&command).await?;

        let (deliver, frames) = mpsc::unbounded_channel();
        let (acknowledged, to_acknowledge) = watch::channel(Lsn(0));
        let pump = Pump { wire: self.wire, read_ahead: self.read_ahead, deliver, to_acknowledge, silence };
        Ok(ReplicationStream { frames, acknowledged, pump: AbortOnDropHandle::new(tokio::spawn(pump.run())) })
    }

    /// Makes a temporary slot for its snapshot, which lasts until the next command here.
    pub(crate) async fn export_snapshot(&mut self) -> Result<(String, Lsn), Fault> {
        // So that the server drops the slot if we go while it waits. The check starts with the next statement, and a
        // server on Windows refuses it.
        if self.wire.query("SET client_connection_check_interval = '1s'; SELECT").await.is_err() {
            self.wire.results().await?;
        }
        let slot = format!("tailrace_copy_{}", uuid::Uuid::new_v4().simple());
        let command = format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT");
        let rows = self.wire.query(&command).await?;
        Ok((quote_literal(&self.wire.value::<String>(&rows, 2)?), self.wire.value(&rows, 1)?))
    }

    pub async fn close(self) {
        self.wire.close().await;
    }
}

pub enum Frame<'a> {
    /// A message of the output plugin.
    Data(&'a [u8]),
    /// Outside a transaction, everything before this position has been sent.
    Keepalive(Lsn),
}

/// Frames as they arrived together. The stream reads further ahead as these are dropped.
pub struct Frames {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl Frames {
    pub fn iter(&self) -> impl Iterator<Item = Result<Frame<'_>, Malformed>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let body;
            (body, rest) = split_body(rest)?;
            Some(parse_frame(body))
        })
    }
}

fn parse_frame(body: &[u8]) -> Result<Frame<'_>, Malformed> {
    let mut reader = Reader(body);
    match reader.u8()? {
        b'w' => reader.bytes(24).map(|_positions_and_time| Frame::Data(reader.0)),
        b'k' => Ok(Frame::Keepalive(Lsn(reader.u64()?))),
        _ => Err(Malformed),
    }
}

pub struct ReplicationStream {
    frames: mpsc::UnboundedReceiver<Result<Frames, Fault>>,
    acknowledged: watch::Sender<Lsn>,
    pump: AbortOnDropHandle<()>,
}

impl ReplicationStream {
    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Frames, Fault> {
        self.frames.recv().await.unwrap_or_else(|| Err(internal("the replication stream is closed")))
    }

    /// Lets the server forget everything before `position`.
    pub fn acknowledge(&self, position: Lsn) {
        self.acknowledged.send_replace(position);
    }

    /// Sends the last acknowledgement and releases the slot.
    pub async fn close(self) {
        drop(self.acknowledged);
        let _ = tokio::time::timeout(Duration::from_secs(5), self.pump).await;
    }
}

struct Pump {
    wire: Wire,
    read_ahead: usize,
    deliver: mpsc::UnboundedSender<Result<Frames, Fault>>,
    to_acknowledge: watch::Receiver<Lsn>,
    silence: Duration,
}

impl Pump {
    async fn run(mut self) {
        match self.pump().await {
            Ok(()) => self.wire.close().await,
            Err(fault) => drop(self.deliver.send(Err(fault))),
        }
    }

    async fn pump(&mut self) -> Result<(), Fault> {
        let room = Arc::new(Semaphore::new(self.read_ahead));
        let mut status = tokio::time::interval(STATUS_INTERVAL);
        status.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut heard = Instant::now();
        let mut waiting = Bytes::new();
        loop {
            if waiting.is_empty() {
                waiting = self.take_frames()?;
            }
            let needed = waiting.len().min(self.read_ahead) as u32;
            tokio::select! {
                biased;
                changed = self.to_acknowledge.changed() => {
                    self.send_status(false).await?;
                    if changed.is_err() {
                        return Ok(());
                    }
                }
                _ = status.tick() => {
                    self.send_status(waiting.is_empty()).await?;
                    if waiting.is_empty() && heard.elapsed() > self.silence {
                        return Err(self.wire.broken(format!("no answer for {} s", self.silence.as_secs())));
                    }
                }
                permit = room.clone().acquire_many_owned(needed), if !waiting.is_empty() => {
                    let frames = Frames { bytes: std::mem::take(&mut waiting), _room: permit.map_err(internal)? };
                    // With no receiver the stream was dropped, and this task is about to be.
                    drop(self.deliver.send(Ok(frames)));
                    heard = Instant::now();
                }
                read = self.wire.fill(), if waiting.is_empty() => {
                    read?;
                    heard = Instant::now();
                }
            }
        }
    }

    fn take_frames(&mut self) -> Result<Bytes, Fault> {
        loop {
            let frames = self.wire.take_copy_data();
            if !frames.is_empty() {
                return Ok(frames);
            }
            match self.wire.take_message()? {
                None => return Ok(frames),
                Some(Message::CopyDone | Message::CommandComplete(_)) => {
                    return Err(self.wire.broken("the server ended the stream"));
                }
                Some(_) => {}
            }
        }
    }

    async fn send_status(&mut self, ask_for_reply: bool) -> Result<(), Fault> {
        let position = self.to_acknowledge.borrow_and_update().0;
        let mut status = vec![b'r'];
        for _written_flushed_applied in 0..3 {
            status.put_u64(position);
        }
        status.put_u64(0);
        status.put_u8(ask_for_reply.into());
        self.wire.send(|out| CopyData::new(&status[..]).map(|data| data.write(out))).await
    }
}
