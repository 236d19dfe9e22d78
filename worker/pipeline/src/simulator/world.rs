//! All that outlasts a worker, and the dice.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use tailrace_change::{Fault, Reason, StateEntry, TableName};
use tokio::time::Instant;

use super::database::Database;
use super::sinks::{Row, Stored};

pub struct World {
    dice: u64,
    began: Instant,
    pub database: Database,
    pub lake: BTreeMap<TableName, Stored>,
    /// What a broker has taken, and how many of those it has confirmed.
    pub sent: Vec<(TableName, Row)>,
    pub confirmed: usize,
    pub notes: BTreeMap<String, StateEntry>,
    pub spool: BTreeMap<String, Bytes>,
    /// Of a thousand requests, how many fail, and as many again lose their reply.
    pub flakiness: u64,
    pub catalog_is_down: bool,
    pub store_is_down: bool,
    /// A target whose commits hang.
    pub hung: Option<TableName>,
    /// The targets whose history a person has given up.
    pub discarded: Vec<TableName>,
    pub trace: Vec<String>,
    /// The first thing that an oracle found wrong.
    pub violation: Option<String>,
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

/// Where a request goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Catalog,
    Store,
    Source,
}

impl World {
    pub fn draw(&mut self, below: u64) -> u64 {
        self.dice = self.dice.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (self.dice >> 33) % below
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.draw(choices.len() as u64) as usize].clone()
    }

    pub fn say(&mut self, what: String) {
        let line = format!("{:9.3} @{} {what}", self.began.elapsed().as_secs_f64(), self.database.end.0);
        if std::env::var_os("SEED").is_some() {
            println!("{line}");
        }
        self.trace.push(line);
    }

    pub fn require(&mut self, outcome: Result<(), String>) {
        if let Err(what) = outcome {
            self.say(format!("WRONG: {what}"));
            self.violation.get_or_insert(what);
        }
    }

    pub fn luck(&mut self, service: Service) -> Result<(), Fault> {
        let is_down = match service {
            Service::Catalog => self.catalog_is_down || self.store_is_down,
            Service::Store => self.store_is_down,
            Service::Source => false,
        };
        let reason = if service == Service::Source {
            Reason::SourceUnreachable
        } else {
            Reason::DestinationUnreachable
        };
        if is_down || self.draw(1000) < self.flakiness {
            Err(Fault::retry(reason, "no answer", "wait"))
        } else {
            Ok(())
        }
    }
}

impl Shared {
    pub fn new(seed: u64) -> Self {
        let (database, lake, sent, notes, spool, trace) = Default::default();
        Self(Arc::new(Mutex::new(World {
            dice: seed.wrapping_mul(0x9e37_79b9_7f4a_7c15),
            began: Instant::now(),
            database,
            lake,
            sent,
            confirmed: 0,
            notes,
            spool,
            flakiness: 0,
            catalog_is_down: false,
            store_is_down: false,
            hung: None,
            discarded: Vec::new(),
            trace,
            violation: None,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    /// Mostly short, and now and then long enough for much else to happen.
    pub async fn delay(&self) {
        let longest = self.lock().pick(&[1, 1, 1, 1, 1, 20, 20, 20, 20, 100, 100, 1500]);
        let millis = self.lock().draw(longest);
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }

    /// It may fail before or after it takes effect, and the worker may die at either point.
    pub async fn request<T>(
        &self,
        service: Service,
        effect: impl FnOnce(&mut World) -> T,
    ) -> Result<T, Fault> {
        self.delay().await;
        self.lock().luck(service)?;
        let answer = effect(&mut self.lock());
        self.delay().await;
        self.lock().luck(service).map(|()| answer)
    }
}
