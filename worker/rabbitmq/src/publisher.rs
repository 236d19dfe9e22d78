//! Publishes messages in order on one channel, and holds each until the broker has confirmed it.
//!
//! After any setback it connects anew and resends from the first unconfirmed message. After a refusal it sends
//! them one at a time, which shows the message to blame.

mod order;
mod task;

use std::sync::{Arc, OnceLock};

use tailrace_change::{Fault, Patience, internal};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use self::task::Task;
use crate::broker::Broker;
use crate::message::Message;

const BATCH_MESSAGES: usize = 256;
const BATCH_BYTES: usize = 1 << 20;

enum Order {
    Send(Vec<Message>),
    /// Answered once all before it is confirmed.
    Settle(oneshot::Sender<()>),
    Close,
}

pub struct Publisher {
    orders: mpsc::Sender<Order>,
    failure: Arc<OnceLock<Fault>>,
    _task: AbortOnDropHandle<()>,
}

impl Publisher {
    pub fn start(broker: Arc<Broker>, patience: Patience) -> Self {
        let (orders, inbox) = mpsc::channel(2);
        let failure = Arc::new(OnceLock::new());
        let (mut task, failed) = (Task::new(broker, patience, inbox), failure.clone());
        let running = tokio::spawn(async move {
            // Set before the task is dropped, which is what wakes those who wait on it.
            if let Err(fault) = task.run().await {
                failed.get_or_init(|| fault);
            }
        });
        Self { orders, failure, _task: AbortOnDropHandle::new(running) }
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch { publisher: self, messages: Vec::new(), bytes: 0 }
    }

    /// Returns when the topology is declared and every message so far is confirmed.
    pub async fn settle(&self) -> Result<(), Fault> {
        let (answer, answered) = oneshot::channel();
        self.order(Order::Settle(answer)).await?;
        answered.await.map_err(|_| self.failure())
    }

    pub async fn close(&self) {
        if self.order(Order::Close).await.is_ok() {
            self.orders.closed().await;
        }
    }

    async fn order(&self, order: Order) -> Result<(), Fault> {
        self.orders.send(order).await.map_err(|_| self.failure())
    }

    fn failure(&self) -> Fault {
        self.failure.get().cloned().unwrap_or_else(|| internal("the publisher is closed"))
    }
}

/// Hands messages over some at a time, and waits while the publisher has no room.
pub struct Batch<'a> {
    publisher: &'a Publisher,
    messages: Vec<Message>,
    bytes: usize,
}

impl Batch<'_> {
    pub async fn push(&mut self, message: Message) -> Result<(), Fault> {
        self.bytes += message.body.len();
        self.messages.push(message);
        if self.messages.len() < BATCH_MESSAGES && self.bytes < BATCH_BYTES {
            Ok(())
        } else {
            self.send().await
        }
    }

    pub async fn send(&mut self) -> Result<(), Fault> {
        if self.messages.is_empty() {
            return Ok(());
        }
        self.bytes = 0;
        self.publisher.order(Order::Send(std::mem::take(&mut self.messages))).await
    }
}
