//! Which messages may be under way together.
//!
//! A broker that refuses a message still takes those behind it, and none can be taken back. Only a message that
//! travels alone is sure not to be overtaken, so changes go one at a time for as long as that keeps up. Past that they
//! go together, if a declared queue takes them and no queue has ever been full.

use std::time::{Duration, Instant};

use tailrace_crds::{ExchangeType, RabbitMqDestination};

use crate::message::Kind;

/// With more changes waiting, one at a time is too slow.
const BACKLOG: usize = 500;
/// With fewer confirms in a second, it is fast enough again.
const CALM_RATE: usize = 200;
/// A queue that was full a moment ago is likely to be full again.
const WARY_AFTER_NACK: Duration = Duration::from_secs(10);
/// After a longer pause a queue may be full, and make room between two messages. So the next one goes alone.
const FRESH_CONFIRM: Duration = Duration::from_millis(100);

/// What the broker's answers so far allow.
#[derive(Default)]
pub struct Window {
    is_busy: bool,
    recent_confirms: usize,
    last_confirm: Option<Instant>,
    last_nack: Option<Instant>,
}

impl Window {
    pub fn waiting(&mut self, messages: usize) {
        self.is_busy |= messages > BACKLOG;
    }

    pub fn confirmed(&mut self, kind: Kind, now: Instant) {
        // A copy's rate says nothing of whether the changes would keep up one at a time.
        self.recent_confirms += usize::from(kind != Kind::Copied);
        self.last_confirm = Some(now);
    }

    pub fn turned_down(&mut self, now: Instant) {
        self.last_nack = Some(now);
    }

    pub fn second_passed(&mut self) {
        self.is_busy &= std::mem::take(&mut self.recent_confirms) >= CALM_RATE;
    }

    /// The most messages that may be under way.
    pub fn size(&self, spec: &RabbitMqDestination, now: Instant) -> usize {
        let is_wary = self.last_nack.is_some_and(|at| now - at < WARY_AFTER_NACK)
            || self.last_confirm.is_none_or(|at| now - at > FRESH_CONFIRM);
        if is_wary { 1 } else { spec.max_in_flight.map_or(usize::MAX, |most| most as usize) }
    }

    /// Whether a message of the kind `next` may be sent while the last one, with this routing key, is unconfirmed.
    pub fn may_follow(&self, spec: &RabbitMqDestination, last: Kind, key: &str, next: Kind) -> bool {
        match (last, next) {
            // The rows of a copy have no order.
            (Kind::Copied, Kind::Copied) => true,
            (Kind::Change, Kind::Change) => {
                spec.max_in_flight.is_some()
                    || (self.is_busy && self.last_nack.is_none() && is_bound(spec, key))
            }
            _ => false,
        }
    }
}

fn is_bound(spec: &RabbitMqDestination, key: &str) -> bool {
    spec.queues.iter().flat_map(|queue| &queue.bindings).any(|binding| match spec.exchange.kind {
        ExchangeType::Fanout => true,
        ExchangeType::Direct => binding == key,
        ExchangeType::Topic => binding == "#" || topic_matches(binding, key),
    })
}

/// In a binding, `*` stands for one word and `#` for any number.
fn topic_matches(binding: &str, key: &str) -> bool {
    let words: Vec<&str> = key.split('.').collect();
    // For each number of the key's words, whether the binding so far matches just those.
    let mut matched = vec![false; words.len() + 1];
    matched[0] = true;
    for wanted in binding.split('.') {
        if wanted == "#" {
            let least = matched.iter().position(|&matched| matched).unwrap_or(matched.len());
            matched[least..].fill(true);
            continue;
        }
        for (at, word) in words.iter().enumerate().rev() {
            matched[at + 1] = matched[at] && (wanted == "*" || wanted == *word);
        }
        matched[0] = false;
    }
    matched[words.len()]
}

#[cfg(test)]
mod tests {
    use tailrace_crds::Queue;

    use super::*;

    #[test]
    fn a_binding_matches_as_a_topic_exchange_does() {
        for binding in ["a.b.c", "a.#", "#.c", "*.b.*", "a.#.b.#.c", "#.#", "a.b.c.#"] {
            assert!(topic_matches(binding, "a.b.c"), "{binding}");
        }
        for binding in ["a.b", "a.*", "b.#", "#.b", "a.b.c.*", "a.b.c*", ""] {
            assert!(!topic_matches(binding, "a.b.c"), "{binding}");
        }
    }

    fn spec() -> RabbitMqDestination {
        let queue = Queue { name: "q".into(), bindings: vec!["a.*".into()], dead_letter: false };
        RabbitMqDestination { queues: vec![queue], ..Default::default() }
    }

    #[test]
    fn changes_go_together_only_under_load_to_a_declared_queue_that_was_never_full() {
        let together = |window: &Window, key| window.may_follow(&spec(), Kind::Change, key, Kind::Change);
        let mut window = Window::default();
        window.waiting(BACKLOG);
        assert!(!together(&window, "a.b"));
        window.waiting(BACKLOG + 1);
        assert!(together(&window, "a.b") && !together(&window, "b.b"));
        window.second_passed();
        assert!(!together(&window, "a.b"));
        window.waiting(BACKLOG + 1);
        window.turned_down(Instant::now());
        assert!(!together(&window, "a.b"));
    }

    #[test]
    fn a_truncate_and_the_end_of_a_copy_keep_their_place_whatever_the_spec_allows() {
        let (window, spec) = (Window::default(), RabbitMqDestination { max_in_flight: Some(100), ..spec() });
        assert!(window.may_follow(&spec, Kind::Change, "b.b", Kind::Change));
        for (last, next) in
            [(Kind::Copied, Kind::Change), (Kind::Change, Kind::Truncate), (Kind::Truncate, Kind::Copied)]
        {
            assert!(!window.may_follow(&spec, last, "a.b", next));
        }
    }

    #[test]
    fn the_first_message_after_a_pause_goes_alone() {
        let (mut window, now) = (Window::default(), Instant::now());
        assert_eq!(window.size(&spec(), now), 1);
        window.confirmed(Kind::Change, now);
        assert!(window.size(&spec(), now) > 1);
        assert_eq!(window.size(&spec(), now + FRESH_CONFIRM * 2), 1);
    }
}
