//! Finds the match that PostgreSQL finds, and its groups.
//!
//! The library prefers the first alternative. PostgreSQL takes the longest match, or the shortest if the first
//! quantifier is lazy, and then shares that text out among the parts from left to right, each by its own greed. So the
//! library only says where a match starts, and at which places a part can end.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::meta::Regex;
use regex_automata::nfa::thompson;
use regex_automata::{Anchored, Input, MatchKind};
use tailrace_change::Fault;

use super::syntax::{Form, Greed, Node, too_large};
use crate::cells::Outcome;
use crate::{budget, refuse, unsupported};

const CACHE_BYTES: usize = 1 << 20;
/// Sharing out recurses once for each.
const MAX_GROUPS: usize = 50;
const FAILED: &str = "the regular expression cannot be matched";

/// The whole match, and the nine groups that a replacement can name.
pub type Groups = [Option<Range<usize>>; 10];

/// Tells only whether there is a match, and where the first starts.
pub fn finder(node: &Node) -> Result<Regex, Fault> {
    let limits = Regex::config().nfa_size_limit(Some(budget::BYTES / 2)).hybrid_cache_capacity(CACHE_BYTES);
    let regex = Regex::builder().configure(limits).build(&node.source).map_err(|_| too_large())?;
    budget::spend(regex.memory_usage()).map_err(|_| too_large())?;
    Ok(regex)
}

pub struct Search {
    finder: Regex,
    whole: Part,
}

impl Search {
    /// Only the `wanted` groups are sure to be filled in.
    pub fn new(node: &Node, wanted: &[usize]) -> Result<Self, Fault> {
        if node.groups.len() > MAX_GROUPS {
            let cause = format!("a regular expression has more groups than the limit of {MAX_GROUPS}");
            return Err(refuse(cause, "write (?:...) for a group whose text is not needed"));
        }
        Ok(Self { finder: finder(node)?, whole: Part::new(node, wanted, 0)? })
    }

    /// The first match that starts at `from` or later.
    pub fn find(&self, text: &str, from: usize) -> Outcome<Option<Groups>> {
        let Some(found) = self.finder.find(Input::new(text).range(from..)) else { return Ok(None) };
        let span = found.start()..*self.whole.ends(text, found.start()..text.len())?.first().ok_or(FAILED)?;
        let mut groups = Groups::default();
        groups[0] = Some(span.clone());
        self.whole.share_out(text, span, &mut groups)?;
        Ok(Some(groups))
    }
}

struct Part {
    automaton: DFA,
    cache: Mutex<Cache>,
    is_lazy: bool,
    inside: Inside,
}

enum Inside {
    /// No group that is wanted.
    Nothing,
    Group(usize, Box<Part>),
    Pair(Box<[Part; 2]>),
    Choice(Vec<Part>),
    /// A part that may be absent, and what may follow its first turn.
    Turns(Box<[Part; 2]>),
}

impl Part {
    fn new(node: &Node, wanted: &[usize], depth: usize) -> Result<Self, Fault> {
        if depth > 4 * MAX_GROUPS {
            return Err(too_large());
        }
        let part = |node: &Node| Self::new(node, wanted, depth + 1);
        let blind = |node: &Node| Self::new(node, &[], depth + 1);
        let inside = match &node.form {
            _ if !node.groups.iter().any(|group| wanted.contains(group)) => Inside::Nothing,
            Form::Atom => Inside::Nothing,
            Form::Group(number, inner) => Inside::Group(*number, Box::new(part(inner)?)),
            Form::Choice(branches) => Inside::Choice(branches.iter().map(part).collect::<Result<_, _>>()?),
            Form::Sequence(parts) if parts.len() == 1 => return part(&parts[0]),
            Form::Sequence(parts) => {
                let (left, right) = parts.split_at(plain_start(parts).max(1));
                let [left, right] = [left, right].map(|parts| Node::sequence(parts.to_vec()));
                Inside::Pair(Box::new([part(&left)?, part(&right)?]))
            }
            // A group holds its last turn.
            Form::Repeat(inner, least @ 1.., most) => {
                let earlier = Node::clone(inner).repeated(least - 1, most.map(|most| most - 1), node.greed);
                Inside::Pair(Box::new([blind(&earlier)?, part(inner)?]))
            }
            Form::Repeat(inner, 0, None) => Inside::Turns(Box::new([part(inner)?, blind(node)?])),
            Form::Repeat(inner, 0, Some(1)) => {
                Inside::Turns(Box::new([part(inner)?, blind(&Node::default())?]))
            }
            Form::Repeat(..) => return Err(unsupported("taking a group's text from under {0,n}")),
        };
        let all = DFA::config()
            .match_kind(MatchKind::All)
            .cache_capacity(CACHE_BYTES)
            .skip_cache_capacity_check(true);
        let limit = thompson::Config::new().nfa_size_limit(Some(budget::BYTES / 2));
        let automaton =
            DFA::builder().configure(all).thompson(limit).build(&node.source).map_err(|_| too_large())?;
        let cache = automaton.create_cache();
        budget::spend(automaton.get_nfa().memory_usage() + cache.memory_usage()).map_err(|_| too_large())?;
        Ok(Self { automaton, cache: cache.into(), is_lazy: node.greed == Some(Greed::Shortest), inside })
    }

    /// Where a match from the start of `span` can end within it, the preferred place first.
    fn ends(&self, text: &str, span: Range<usize>) -> Outcome<Vec<usize>> {
        let (automaton, cache) =
            (&self.automaton, &mut *self.cache.lock().unwrap_or_else(PoisonError::into_inner));
        let input = Input::new(text).range(span.clone()).anchored(Anchored::Yes);
        let mut state = automaton.start_state_forward(cache, &input).map_err(|_| FAILED)?;
        let mut ends = Vec::new();
        // A match shows one byte after its end.
        for at in span.start..=span.end {
            let next = match text.as_bytes().get(at) {
                Some(byte) => automaton.next_state(cache, state, *byte),
                None => automaton.next_eoi_state(cache, state),
            };
            state = next.map_err(|_| FAILED)?;
            if state.is_match() {
                ends.push(at);
            } else if state.is_dead() {
                break;
            }
        }
        if !self.is_lazy {
            ends.reverse();
        }
        Ok(ends)
    }

    fn matches(&self, text: &str, span: Range<usize>) -> Outcome<bool> {
        Ok(self.ends(text, span.clone())?.contains(&span.end))
    }

    /// Its preferred end, from `least` on, that leaves a match of `rest`.
    fn split(&self, rest: &Self, text: &str, span: Range<usize>, least: usize) -> Outcome<usize> {
        for end in self.ends(text, span.clone())? {
            if end >= least && rest.matches(text, end..span.end)? {
                return Ok(end);
            }
        }
        Err(FAILED)
    }

    /// Finds the groups within `span`, which this part matches.
    fn share_out(&self, text: &str, mut span: Range<usize>, groups: &mut Groups) -> Outcome<()> {
        match &self.inside {
            Inside::Nothing => Ok(()),
            Inside::Group(number, inner) => {
                if let Some(group) = groups.get_mut(*number) {
                    *group = Some(span.clone());
                }
                inner.share_out(text, span, groups)
            }
            Inside::Pair(pair) => {
                let middle = pair[0].split(&pair[1], text, span.clone(), span.start)?;
                pair[0].share_out(text, span.start..middle, groups)?;
                pair[1].share_out(text, middle..span.end, groups)
            }
            Inside::Choice(branches) => {
                for branch in branches {
                    if branch.matches(text, span.clone())? {
                        return branch.share_out(text, span, groups);
                    }
                }
                Err(FAILED)
            }
            Inside::Turns(parts) => {
                let [turn, later] = &**parts;
                if span.is_empty() && (turn.is_lazy || !turn.matches(text, span.clone())?) {
                    return Ok(());
                }
                while !span.is_empty()
                    && let end = turn.split(later, text, span.clone(), span.start + 1)?
                    && end < span.end
                {
                    span.start = end;
                }
                turn.share_out(text, span, groups)
            }
        }
    }
}

/// How many of the first parts PostgreSQL treats as one: those with no group and no clash of greed.
fn plain_start(parts: &[Node]) -> usize {
    let first = parts.iter().find_map(|part| part.greed);
    let is_plain =
        |part: &&Node| part.groups.is_empty() && !part.mixed && (part.greed.is_none() || part.greed == first);
    parts.iter().take_while(is_plain).count()
}
