//! Lets later Applications pass one that cannot be admitted.
//!
//! The line is in order of creation, so that small jobs cannot starve a large one. But the first in line may need what
//! will never be free, such as room that a stream holds or a kind of node that does not exist. Once waiting has proved
//! useless, claims with its needs go to the back for a while.

use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_common::time::elapsed;

use super::ticket::Needs;

/// How long the first in line is refused, with no job about to make room, before others may pass it.
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Overtaking {
    head: Option<Head>,
    /// In the order in which they gave way.
    passed: Vec<Passed>,
    /// In which the last head gave way, until the next one is known.
    handed_over_in: Option<Circumstances>,
}

/// While these stay the same, what was refused would be refused again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Circumstances {
    /// The Cluster's.
    pub generation: i64,
    pub cores_in_use: u32,
    /// Of the nodes, their pods and the Queues.
    pub room_digest: u64,
}

/// What the first in line has been refused.
#[derive(Clone, Debug)]
struct Head {
    needs: Needs,
    since: Timestamp,
    /// Known if another gave way to it.
    began_in: Option<Circumstances>,
}

#[derive(Clone, Debug)]
struct Passed {
    needs: Needs,
    why: Explanation,
    /// At the start of its last turn.
    began_in: Option<Circumstances>,
    /// At the end of its last turn, and at the start too if two turns in a row have failed from there. A turn can itself
    /// change them, by reclaiming a worker, and the next turn can change them back, so two claims would take turns for
    /// ever if only the end counted. One failure is not enough, since another pod may have been quicker.
    refused_in: Vec<Circumstances>,
    /// When another was first admitted ahead of it.
    overtaken: Option<Timestamp>,
}

impl Overtaking {
    /// Whether the line may be in another order than that of creation.
    pub fn is_in_play(&self, now: Timestamp) -> bool {
        !self.passed.is_empty() || self.overdue(now).is_some()
    }

    fn overdue(&self, now: Timestamp) -> Option<&Head> {
        self.head.as_ref().filter(|head| elapsed(head.since, now) >= HEAD_TIMEOUT)
    }

    /// Gives back the place of those that others have passed for as long as `pause`.
    pub fn restore(&mut self, waiting: &[&Needs], pause: Duration, now: Timestamp) {
        self.passed.retain(|passed| {
            waiting.contains(&&passed.needs) && passed.overtaken.is_none_or(|at| elapsed(at, now) < pause)
        });
    }

    /// Sends an overdue head to the back, with `why` it waits, if another of the `waiting` could fare better.
    pub fn give_way(
        &mut self,
        waiting: &[&Needs],
        why: &Explanation,
        present: Circumstances,
        now: Timestamp,
    ) {
        let Some(Head { needs, began_in, .. }) = self.overdue(now).cloned() else { return };
        let is_refused = |other: &Needs| {
            self.passed.iter().any(|passed| passed.needs == *other && passed.refused_in.contains(&present))
        };
        if waiting.iter().any(|other| **other != needs && !is_refused(other)) {
            let is_repeat =
                self.passed.iter().any(|passed| passed.needs == needs && passed.began_in == began_in);
            let mut refused_in = vec![present];
            if is_repeat {
                refused_in.extend(began_in);
            }
            self.passed.retain(|passed| passed.needs != needs);
            self.passed.push(Passed { needs, why: why.clone(), began_in, refused_in, overtaken: None });
            self.head = None;
            self.handed_over_in = Some(present);
        }
    }

    /// Claims are served in order of this, and then of creation.
    pub fn rank(&self, needs: &Needs) -> usize {
        self.passed.iter().position(|passed| passed.needs == *needs).map_or(0, |at| at + 1)
    }

    /// Only a lack of room is particular to a claim. Any other reason held for the whole line, and may be over.
    pub fn why_passed(&self, needs: &Needs) -> Option<&Explanation> {
        let why = &self.passed.iter().find(|passed| passed.needs == *needs)?.why;
        let is_about_room = matches!(
            why.reason,
            Reason::QueueLimit | Reason::FairShare | Reason::NoRoom | Reason::MaxWorkers
        );
        is_about_room.then_some(why)
    }

    /// `None` if nobody was refused, or a job that runs may soon make room.
    pub fn refused(&mut self, needs: Option<&Needs>, now: Timestamp) {
        let began_in = self.handed_over_in.take();
        if self.head.as_ref().map(|head| &head.needs) != needs {
            self.head = needs.map(|needs| Head { needs: needs.clone(), since: now, began_in });
        }
    }

    pub fn admitted(&mut self, needs: &Needs, now: Timestamp) {
        self.passed.retain(|passed| passed.needs != *needs);
        for passed in &mut self.passed {
            passed.overtaken.get_or_insert(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tidepool_scaling::allocator::PodRequirements;

    use super::*;

    const PAUSE: Duration = Duration::from_secs(600);

    fn needs(cores: i64) -> Needs {
        let driver = Arc::new(PodRequirements::requesting([("cpu".into(), cores * 1000)].into()));
        Needs { driver, executor: Default::default() }
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_head_that_waits_in_vain_gives_way_and_later_has_its_place_again() {
        let large = needs(6);
        let small = needs(1);
        let why = Reason::MaxWorkers.because("");
        let rank_at = |line: &mut Overtaking, second| {
            line.restore(&[&large, &small], PAUSE, at(second));
            line.give_way(&[&large, &small], &why, Circumstances::default(), at(second));
            line.rank(&large)
        };
        let line = &mut Overtaking::default();
        line.refused(Some(&large), at(0));
        assert_eq!(rank_at(line, 59), 0);
        assert_eq!(rank_at(line, 60), 1);
        assert_eq!(rank_at(line, 5000), 1, "nobody has passed it yet, so there is nothing to make up for");
        line.admitted(&small, at(5000));
        assert_eq!(rank_at(line, 5599), 1);
        assert_eq!(rank_at(line, 5600), 0);
    }

    #[test]
    fn two_that_are_refused_take_turns_only_when_something_has_changed() {
        let first = needs(6);
        let second = needs(7);
        let why = Reason::MaxWorkers.because("");
        let waiting = [&first, &second];
        let before = Circumstances::default();
        let mut line = Overtaking::default();
        line.refused(Some(&first), at(0));
        line.give_way(&waiting, &why, before, at(60));
        line.refused(Some(&second), at(60));
        line.give_way(&waiting, &why, before, at(9000));
        assert!(line.rank(&second) < line.rank(&first));
        line.give_way(&waiting, &why, Circumstances { room_digest: 1, ..before }, at(9001));
        assert!(line.rank(&first) < line.rank(&second));
    }

    #[test]
    fn turns_that_only_undo_each_other_come_to_an_end() {
        let large = needs(6);
        let small = needs(1);
        let why = Reason::MaxWorkers.because("");
        let waiting = [&large, &small];
        let whole = Circumstances::default();
        let reclaimed = Circumstances { room_digest: 1, ..whole };
        let mut line = Overtaking::default();
        // The small one gets a second turn, in case another pod only happened to take its room in the first.
        let turns =
            [(&large, whole), (&small, reclaimed), (&large, whole), (&small, reclaimed), (&large, whole)];
        for ((head, leads_to), minute) in turns.into_iter().zip(0..) {
            assert!(waiting.iter().all(|other| line.rank(head) <= line.rank(other)), "minute {minute}");
            line.refused(Some(head), at(60 * minute));
            line.give_way(&waiting, &why, leads_to, at(60 * minute + 60));
        }
        assert!(line.rank(&large) < line.rank(&small));
    }

    #[test]
    fn one_that_was_passed_keeps_only_a_reason_of_its_own() {
        let large = needs(6);
        let small = needs(1);
        for (reason, is_kept) in [(Reason::MaxWorkers, true), (Reason::Paused, false)] {
            let mut line = Overtaking::default();
            line.refused(Some(&large), at(0));
            line.give_way(&[&large, &small], &reason.because(""), Circumstances::default(), at(60));
            assert_eq!((line.rank(&large), line.why_passed(&large).is_some()), (1, is_kept));
        }
    }

    #[test]
    fn claims_with_the_same_needs_keep_their_order() {
        let same = needs(1);
        let why = Reason::MaxWorkers.because("");
        let mut line = Overtaking::default();
        line.refused(Some(&same), at(0));
        line.give_way(&[&same, &same], &why, Circumstances::default(), at(999));
        assert_eq!((line.rank(&same), line.why_passed(&same)), (0, None));
    }
}
