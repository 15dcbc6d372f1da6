//! What each Application is told.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Answer, Drivers, OPENING, Progress, applications, find};
use crate::allocator::Limit;
use crate::api::reason::{Explanation, Reason};
use crate::cluster::demand::Requested;
use crate::cluster::state::ClusterState;
use crate::cluster::status::Obstacles;
use crate::pods::ContainerState;
use crate::runtime::clock::elapsed;

/// A new reason is written to every Application in the line, so the last must have been untrue for this long.
const SETTLE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// What the line was told, and when that was last true.
    told: Option<(Explanation, Timestamp)>,
    /// By pod UID, since when a driver has been wanted off its node.
    leaving: BTreeMap<String, Timestamp>,
}

pub fn of_limit(limit: &Limit) -> Explanation {
    Reason::Allocator(limit.reason()).because(match limit {
        Limit::NoNode { .. } => {
            "no node matches the next driver: add one, or change its spec.driver.podTemplate"
        }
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
        let (lineup, memory, now) = (&self.lineup, &mut self.answers, state.now);
        let claims = &state.observed.claims;
        let unready = obstacles.unready.as_ref().or(state.observed.spark.as_ref().err());
        let unready = unready.map(|why| why.of_cluster(&state.cluster().name));
        let limit = unready.or(obstacles.limit.clone()).or(lineup.obstacle.clone());
        let is_flowing = limit.is_none();
        let reason =
            limit.unwrap_or_else(|| Reason::Queued.because("earlier Applications are being started"));
        let was_empty = claims.iter().all(|(_, is_admitted)| *is_admitted);
        memory.told.take_if(|(told, at)| was_empty || *told == reason || elapsed(*at, now) >= SETTLE);
        let (reason, _) = memory.told.get_or_insert((reason, now));

        let leaving = state.drivers().filter(|pod| state.should_drain(pod));
        memory.leaving =
            leaving.map(|pod| (pod.uid.clone(), *memory.leaving.get(&pod.uid).unwrap_or(&now))).collect();
        let applications = applications(state);
        let answer = |name: &str| match find(state, name) {
            Some(pod) => {
                let id = applications.get(name).map(|it| &it.id);
                let requester = requested.requesters.iter().find(|requester| Some(&requester.id) == id);
                let lost = pod.node.as_ref().filter(|_| state.is_lost(pod)).map(|node| {
                    Reason::NodeLost.because(format!(
                        "its node {node} is lost, and the driver may still run there: once the node is off, delete the Node"
                    ))
                });
                let must_leave = memory
                    .leaving
                    .get(&pod.uid)
                    .is_some_and(|at| elapsed(*at, now) >= state.cluster().drain_timeout);
                // An edit of the Cluster may be the cure for a driver that cannot start.
                let is_mended = matches!(pod.container, ContainerState::Stuck(_))
                    && pod.lockstep.as_ref() != Some(&state.lockstep);
                let must_leave = must_leave || is_mended;
                let obstacle = lost.or(requester.map(|requester| requester.why(obstacles.shared.as_ref())));
                let opening = applications.get(name).filter(|it| it.age_millis < OPENING.as_millis() as i64);
                let page = opening.and_then(|it| state.snapshot()?.applications.get(&it.id));
                let lacking = requester.and_then(|it| it.requests.first());
                let lacking = lacking.map_or(0, |it| it.executors.min(it.cores / it.cores_each.unwrap_or(1)));
                let first_executors =
                    page.map(|it| it.executors_granted.saturating_add(lacking)).filter(|it| *it > 0);
                Some(Answer::Running(Progress { app_id: id.cloned(), first_executors, obstacle, must_leave }))
            }
            None if lineup.admitted.contains(name) => Some(Answer::Admitted),
            None if is_flowing && lineup.candidates.iter().any(|candidate| candidate == name) => None,
            None => Some(Answer::Wait(lineup.skipped.get(name).unwrap_or(reason).clone())),
        };
        claims.iter().filter_map(|(claim, _)| Some((claim.pod.as_str(), answer(&claim.pod)?))).collect()
    }
}

impl Explanation {
    /// Why a cluster is not ready, as its Applications are told.
    pub(crate) fn of_cluster(&self, name: &str) -> Self {
        Reason::ClusterNotReady.because(format!(
            "cluster {name} is not ready ({}): {}",
            self.reason.name(),
            self.message
        ))
    }
}
