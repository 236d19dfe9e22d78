//! Notices a destination that has stopped answering, long before its client gives up.
//!
//! A process runs one pipeline, so the record is the process's: its shards share their store and catalog.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::{Fault, Reason};

const SILENT_AFTER: Duration = Duration::from_secs(10);
/// A request that follows a failed one this soon is taken for its retry.
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

/// The servers that owe an answer.
static AWAITED: Mutex<BTreeMap<String, Server>> = Mutex::new(BTreeMap::new());

struct Server {
    open_requests: usize,
    silent_since: Instant,
    last_request_ended: Instant,
}

impl Server {
    fn is_awaited(&self, now: Instant) -> bool {
        self.open_requests > 0 || now - self.last_request_ended < LONGEST_BACKOFF
    }
}

struct Request<'a> {
    server: &'a str,
    answered: bool,
}

impl<'a> Request<'a> {
    fn begin(server: &'a str) -> Self {
        let (mut awaited, now) = (lock(), Instant::now());
        awaited.retain(|_, known| known.is_awaited(now));
        let fresh = Server { open_requests: 0, silent_since: now, last_request_ended: now };
        awaited.entry(server.to_owned()).or_insert(fresh).open_requests += 1;
        Self { server, answered: false }
    }
}

/// A cancelled request ends here too.
impl Drop for Request<'_> {
    fn drop(&mut self) {
        let (mut awaited, now) = (lock(), Instant::now());
        let Some(server) = awaited.get_mut(self.server) else { return };
        server.open_requests -= 1;
        server.last_request_ended = now;
        if self.answered {
            server.silent_since = now;
            if server.open_requests == 0 {
                awaited.remove(self.server);
            }
        }
    }
}

/// Runs a request to `server`, which is named as a message would, as in "the store at s3:9000".
pub async fn await_answer<T>(
    server: &str,
    request: impl Future<Output = T>,
    is_answer: impl FnOnce(&T) -> bool,
) -> T {
    let mut open = Request::begin(server);
    let outcome = request.await;
    open.answered = is_answer(&outcome);
    drop(open);
    outcome
}

/// The fault of a server that is being asked and has long served nothing, and for how long it has not.
pub fn silent_server(now: Instant) -> Option<(Fault, Duration)> {
    let awaited = lock();
    let is_silent = |server: &Server| server.is_awaited(now) && now - server.silent_since >= SILENT_AFTER;
    let (name, server) = awaited.iter().find(|(_, server)| is_silent(server))?;
    let fault = Fault::retry(
        Reason::DestinationUnreachable,
        format!("{name} has served no request for over {} s", SILENT_AFTER.as_secs()),
        "check that server, and the network path to it",
    );
    Some((fault, now - server.silent_since))
}

fn lock() -> MutexGuard<'static, BTreeMap<String, Server>> {
    AWAITED.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_outlasts_a_retry_and_ends_with_an_answer() {
        let later = || Instant::now() + SILENT_AFTER;
        let first = Request::begin("the store");
        assert_eq!(silent_server(Instant::now()), None);
        let began = lock()["the store"].silent_since;
        drop(first);
        assert_eq!(silent_server(later()), None, "nobody asks any more");

        let mut retry = Request::begin("the store");
        assert_eq!(lock()["the store"].silent_since, began);
        assert!(silent_server(later()).unwrap().0.message.starts_with("the store has served no request"));
        retry.answered = true;
        drop(retry);
        assert!(lock().is_empty());
    }
}
