//! How a table moves from one shard to another with no copy and no gap. No I/O.
//!
//! ```text
//! receiver  publishes it, awaits it from S           takes it up at P, and follows it
//! giver     follows it past S, commits it at P, and offers it                         leaves it
//! ```
//!
//! Shards hear of each other through their progress notes alone. Each holds its slot while it awaits or offers, so
//! some slot always has every change after the table's last commit, and either side may crash or change its mind.

use serde::{Deserialize, Serialize};
use tailrace_change::{Lsn, TableName};

/// A table that a shard could take up, because its slot has every change from `since` on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub target: TableName,
    pub since: Lsn,
    /// The table's place in this shard's publication. If that changes, the slot may lack changes.
    pub membership: String,
    /// Whether this shard has followed it up to `since`.
    pub offered: bool,
}

impl Waiting {
    pub fn hold(&self) -> Hold {
        if self.offered { Hold::Offers(self.since) } else { Hold::Awaits(self.since) }
    }
}

/// What one shard has of a table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    /// It will offer the table no earlier than here.
    Follows(Lsn),
    Awaits(Lsn),
    Offers(Lsn),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Follow,
    /// Follow it, and offer it once the stream has reached the position from which its own shard awaits it.
    FollowUntil(Option<Lsn>),
    BeginToAwait,
    /// The slot is not needed before this position.
    Wait(Lsn),
    Take,
    Leave,
}

/// What the shard `own` does next. `holds` has every shard that has anything of the table.
pub fn step(own: u32, assigned: u32, holds: &[(u32, Hold)]) -> Step {
    let hold_of = |shard| holds.iter().find(|(holder, _)| *holder == shard).map(|(_, hold)| *hold);
    let (mut follower, mut offer) = (None, None);
    for (_, hold) in holds.iter().filter(|(holder, _)| *holder != own) {
        match *hold {
            Hold::Follows(position) => follower = Some(position),
            Hold::Offers(position) => offer = offer.max(Some(position)),
            Hold::Awaits(_) => {}
        }
    }
    match (hold_of(own), hold_of(assigned)) {
        (Some(Hold::Follows(_)), _) if own == assigned => Step::Follow,
        (Some(Hold::Follows(_)), Some(Hold::Follows(_))) => Step::Leave,
        (Some(Hold::Follows(_)), Some(Hold::Awaits(since))) => Step::FollowUntil(Some(since)),
        (Some(Hold::Follows(_)), _) => Step::FollowUntil(None),
        (Some(Hold::Offers(at)), _) if follower.is_some() || offer > Some(at) => Step::Leave,
        (Some(Hold::Offers(at)), Some(Hold::Awaits(since))) if since <= at => Step::Wait(at),
        (Some(Hold::Offers(_)), _) => Step::Take,
        _ if own != assigned => Step::Leave,
        (None, _) if holds.is_empty() => Step::Follow,
        (None, _) => Step::BeginToAwait,
        (Some(Hold::Awaits(since)), _) => match follower {
            Some(position) => Step::Wait(since.max(position)),
            // Its shard takes back an offer that comes too early.
            None if offer.is_some_and(|at| at < since) => Step::Wait(since),
            None => Step::Take,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three shards whose streams move at their own pace, and who hear of a new assignment at different times.
    #[test]
    fn a_table_ends_on_its_shard_and_is_never_taken_up_across_a_gap() {
        for seed in 1..=2000_u64 {
            let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let mut draw = |below: u64| {
                state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
                (state >> 33) % below
            };
            let (mut holds, mut believed) = ([Some(Hold::Follows(Lsn(0))), None, None], [0; 3]);
            let (mut assigned, mut committed) = (0, 0);
            for now in 1..=160 {
                let (own, is_calm) = (if now > 100 { now % 3 } else { draw(3) } as usize, now > 100);
                if !is_calm && draw(12) == 0 {
                    assigned = draw(3) as u32;
                }
                if is_calm || draw(2) == 0 {
                    believed[own] = assigned;
                }
                let listed: Vec<_> =
                    (0..).zip(holds).filter_map(|(shard, hold)| Some((shard, hold?))).collect();
                holds[own] = match (step(own as u32, believed[own], &listed), holds[own]) {
                    (Step::Follow | Step::FollowUntil(_), None) => {
                        panic!("seed {seed}: nobody had the table")
                    }
                    (next @ (Step::Follow | Step::FollowUntil(_)), _) => {
                        committed += draw(now - committed + 1);
                        match next {
                            Step::FollowUntil(Some(since)) if since.0 <= committed => {
                                Some(Hold::Offers(Lsn(committed)))
                            }
                            _ => Some(Hold::Follows(Lsn(committed))),
                        }
                    }
                    (Step::BeginToAwait, _) => Some(Hold::Awaits(Lsn(now))),
                    (Step::Wait(since), Some(Hold::Awaits(_))) => Some(Hold::Awaits(since)),
                    (Step::Wait(_), hold) => hold,
                    (Step::Take, Some(Hold::Awaits(since) | Hold::Offers(since))) if since.0 <= committed => {
                        Some(Hold::Follows(since))
                    }
                    (Step::Take, hold) => panic!("seed {seed}: taken up at {committed} by one that {hold:?}"),
                    (Step::Leave, _) => None,
                };
            }
            assert!(matches!(holds[assigned as usize], Some(Hold::Follows(_))), "seed {seed}: {holds:?}");
            assert_eq!(holds.iter().flatten().count(), 1, "seed {seed}: {holds:?}");
        }
    }
}
