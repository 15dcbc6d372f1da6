//! Admits the candidates whose driver has a slot and whose first executor has a place.

use std::time::Duration;

use tidepool_api::reason::Reason;
use tidepool_scaling::allocator::{Grant, GroupName, Limit};

use super::{Drivers, answers, holds};
use crate::cluster::demand::CandidatePlacement;
use crate::cluster::revision::RevisionId;
use crate::cluster::state::ClusterState;

const LARGEST_BATCH: usize = 512;
/// A node autoscaler has seen a stranded driver by then, so withdrawing its pod delays no new node.
const SEEN_PENDING: Duration = Duration::from_secs(60);

impl Drivers {
    /// Asks for no slot for a candidate whose executor has no place, nor for those behind it. It cannot be admitted,
    /// and its slot could cost another cluster a busy worker.
    pub fn drop_unplaced(&mut self, placement: &CandidatePlacement) {
        let lineup = &mut self.lineup;
        let placed = placement.is_placed.iter().take_while(|is_placed| **is_placed).count();
        let first_candidate = lineup.groups.len() - lineup.candidates.len();
        for group in lineup.groups.iter_mut().skip(first_candidate + placed) {
            group.wanted = 0;
        }
        if placed < lineup.candidates.len() {
            lineup.backlog = None;
        }
    }

    /// Admits those that have both slots, and returns what is left of the grant for the workers.
    pub fn admit(&mut self, state: &ClusterState, placement: &CandidatePlacement, mut grant: Grant) -> Grant {
        self.bounds = std::mem::take(&mut grant.bounds);
        self.fits = std::mem::take(&mut grant.fits);
        self.room_digest = grant.room_digest;
        let lineup = &mut self.lineup;
        grant.groups.truncate(grant.groups.len().saturating_sub(lineup.backlog.iter().len()));
        let granted = grant.groups.split_off(grant.groups.len().saturating_sub(lineup.stranded.len()));
        for (stranded, granted) in lineup.stranded.iter().zip(granted) {
            if granted.slots == 0 && stranded.age >= SEEN_PENDING {
                lineup.in_the_way.insert(stranded.pod.clone());
            }
        }
        let granted = grant.groups.split_off(grant.groups.len().saturating_sub(lineup.groups.len()));
        let count = lineup.candidates.len();
        let with_slots =
            granted[granted.len().saturating_sub(count)..].iter().take_while(|group| group.slots > 0).count();
        let is_about_drivers =
            |limit: &mut Limit| limit.crowded_group().is_some_and(GroupName::is_of_drivers);
        if let Some(limit) = grant.limit.take_if(is_about_drivers) {
            let is_stranded =
                lineup.stranded.iter().any(|stranded| Some(&stranded.group.name) == limit.crowded_group());
            // That a stranded driver has no node explains only the wait of those with its shape.
            if !is_stranded || count == 0 {
                lineup.obstacle.get_or_insert(answers::of_limit(&limit));
            }
        }
        if placement.is_placed.first() == Some(&false) {
            lineup.obstacle = Some(
                Reason::MaxWorkers.because("every group that fits its executors is at its max: raise it"),
            );
        }
        // A worker whose driver has no slot would only take the room that the driver needs.
        if with_slots < count {
            for ((granted, without), revision) in
                grant.groups.iter_mut().zip(&placement.without).zip(RevisionId::all())
            {
                granted.slots = granted.slots.min(state.filled(revision).max(*without));
            }
        }
        // Some slots may be beyond the nodes' room, and a Pending driver takes what is freed, whoever is owed it by then.
        let most =
            if grant.limit.is_some() || lineup.obstacle.is_some() { with_slots.min(1) } else { with_slots };
        let admitted = placement.is_secured.iter().take(most).take_while(|is| **is).count();
        self.batch = match count {
            0 if state.observed.claims.iter().all(|(_, is_admitted)| *is_admitted) => 1,
            0 => self.batch,
            _ if admitted == count => (4 * count).min(LARGEST_BATCH),
            _ if grant.limit.is_some() || lineup.obstacle.is_some() => 1,
            _ => with_slots.max(1),
        };
        self.record_admissions(state, admitted);
        grant
    }

    /// The first `count` candidates have been admitted.
    fn record_admissions(&mut self, state: &ClusterState, count: usize) {
        let lineup = &mut self.lineup;
        let needs_of = |pod: &String| self.tickets.get(pod).map(|ticket| &ticket.needs);
        if count > 0 || holds::has_short_job(state) {
            self.overtaking.refused(None, state.now);
        } else if state.snapshot().is_some() {
            self.overtaking.refused(lineup.candidates.first().and_then(needs_of), state.now);
        }
        for pod in lineup.candidates.drain(..count) {
            if let Some(needs) = needs_of(&pod) {
                self.overtaking.admitted(needs, state.now);
            }
            lineup.admitted.insert(pod);
        }
    }
}
