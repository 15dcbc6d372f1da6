//! What each Application is told.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::names;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_common::time::elapsed;
use tidepool_scaling::allocator::Limit;

use super::running::{Survey, Timers};
use super::{Answer, Drivers, applications, find};
use crate::cluster::connect;
use crate::cluster::demand::Requested;
use crate::cluster::planner::Obstacles;
use crate::cluster::state::ClusterState;

/// The last reason must have been untrue for this long before the line is told another.
const SETTLE: Duration = Duration::from_secs(2);
/// Each change of reason is a write to every Application that is told it, so only this many are.
pub const TOLD: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// What the front of the line was told, and when that was last true.
    told: Option<(Explanation, Timestamp)>,
    timers: Timers,
}

impl Memory {
    pub fn told(&self) -> Option<&Explanation> {
        self.told.as_ref().map(|(why, _)| why)
    }
}

pub fn of_limit(limit: &Limit) -> Explanation {
    limit.reason().because(match limit {
        Limit::NoNode { .. } => "no node matches the next driver: add one, or change its podTemplate",
        Limit::FairShare { .. } => {
            "other clusters hold the nodes that the next driver can use, up to their share"
        }
        _ => "no node has room for the next driver beside a worker: add nodes, or make either smaller",
    })
}

impl Drivers {
    /// By pod. A claim that is left out keeps its last answer.
    pub fn answers<'a>(
        &mut self,
        state: &ClusterState<'a>,
        requested: &Requested,
        obstacles: &Obstacles,
    ) -> BTreeMap<&'a str, Answer> {
        let lineup = &self.lineup;
        let memory = &mut self.answers;
        let now = state.now;
        let claims = &state.observed.claims;
        let unready = obstacles.unready.as_ref().or(state.observed.spark.as_ref().err());
        let unready = unready.map(|why| why.of_cluster(&state.cluster().name));
        let is_ready = unready.is_none();
        let limit = unready.or(obstacles.limit.clone()).or(lineup.obstacle.clone());
        let is_flowing = limit.is_none();
        let reason =
            limit.unwrap_or_else(|| Reason::Queued.because("earlier Applications are being started"));
        let was_empty = claims.iter().all(|(_, is_admitted)| *is_admitted);
        memory.told.take_if(|(told, at)| was_empty || *told == reason || elapsed(*at, now) >= SETTLE);
        let (reason, _) = memory.told.get_or_insert((reason, now));

        let survey = Survey { state, requested, obstacles, applications: applications(state) };
        memory.timers.advance(&survey);
        let mut answers = BTreeMap::new();
        let mut waiting = 0;
        let server = names::server(&state.cluster().name);
        for (claim, _) in claims {
            let name = claim.pod.as_str();
            let answer = if let Some(pod) = find(state, name) {
                let mut progress = survey.progress(claim, pod, &memory.timers);
                progress.withdraws |= lineup.in_the_way.contains(name);
                // The server's claim is the first, so it has its answer already.
                if let Some(Answer::Wait(why)) = answers.get(server.as_str()).filter(|_| pod.is_shared_job())
                {
                    progress.obstacle.get_or_insert_with(|| connect::waits_for_server(why));
                }
                Answer::Running(progress)
            } else if lineup.admitted.contains(name) {
                Answer::Admitted
            } else if let Some(why) = lineup.misfits.get(name) {
                Answer::Wait(why.clone())
            } else if is_flowing && lineup.candidates.iter().any(|candidate| candidate == name) {
                continue;
            } else {
                waiting += 1;
                let ticket = self.tickets.get(name).filter(|_| is_ready);
                let passed = ticket.and_then(|ticket| self.overtaking.why_passed(&ticket.needs));
                Answer::Wait(if waiting <= TOLD { passed.unwrap_or(reason).clone() } else { further_back() })
            };
            answers.insert(name, answer);
        }
        answers
    }
}

fn further_back() -> Explanation {
    Reason::Queued
        .because("earlier Applications are ahead of it, and the first of them say what they wait for")
}
