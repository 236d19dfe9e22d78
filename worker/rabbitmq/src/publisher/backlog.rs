//! The messages that the broker has not confirmed yet, and who waits for them.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{WINDOW_BYTES, WINDOW_MESSAGES};
use crate::message::{Kind, Message};

/// Waits for the messages that were queued before it, and for no later one.
pub enum Waiter {
    Confirm(oneshot::Sender<()>),
    /// The room that a batch of copied rows takes up.
    CopyRoom(OwnedSemaphorePermit),
}

#[derive(Default)]
pub struct Backlog {
    messages: VecDeque<Arc<Message>>,
    /// Copied rows are not counted here. They have room of their own, so they never take the stream's.
    changes: usize,
    change_bytes: usize,
    confirmed: u64,
    /// Each with the value of `confirmed` that it waits for.
    waiters: VecDeque<(u64, Waiter)>,
}

impl Backlog {
    pub fn messages(&self) -> &VecDeque<Arc<Message>> {
        &self.messages
    }

    pub fn changes(&self) -> usize {
        self.changes
    }

    pub fn has_room(&self) -> bool {
        self.changes < WINDOW_MESSAGES && self.change_bytes < WINDOW_BYTES
    }

    pub fn push(&mut self, messages: Vec<Message>, waiter: Option<Waiter>) {
        for message in messages {
            if message.kind != Kind::Copied {
                self.changes += 1;
                self.change_bytes += message.body.len();
            }
            self.messages.push_back(Arc::new(message));
        }
        self.waiters.extend(waiter.map(|waiter| (self.confirmed + self.messages.len() as u64, waiter)));
    }

    /// Takes out the first message, which the broker has confirmed.
    pub fn pop(&mut self) -> Option<Kind> {
        let message = self.messages.pop_front()?;
        if message.kind != Kind::Copied {
            self.changes -= 1;
            self.change_bytes -= message.body.len();
        }
        self.confirmed += 1;
        Some(message.kind)
    }

    pub fn release_waiters(&mut self) {
        while let Some((_, waiter)) = self.waiters.pop_front_if(|(due, _)| *due <= self.confirmed) {
            match waiter {
                Waiter::Confirm(answer) => _ = answer.send(()),
                Waiter::CopyRoom(room) => drop(room),
            }
        }
    }
}
