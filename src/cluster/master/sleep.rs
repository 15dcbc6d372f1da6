//! A master that goes while its Cluster is idle.
//!
//! ```text
//! Awake ─ idle for sleepAfter ─▶ Drowsy ─ the gateway has heard so ─▶ Asleep ─ needed ─▶ Waking ─ it answers ─▶ Awake
//! ```
//!
//! `Drowsy` is the fence. Once the gateway knows of it, no driver is told that the master is awake, and the gateway's
//! reply has the wish of any that was told so before.

use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::names::{WAKE_PORT, WAKE_SUFFIX};
use tidepool_api::reason::{Explanation, Reason};
use tidepool_client::pods::{ContainerState, PodView, Role};
use tidepool_common::time::elapsed;
use tidepool_wire::exchange::LONGEST_WAIT;

use crate::cluster::children::{Built, Child, service_port};
use crate::cluster::desired::BuildContext;
use crate::cluster::facts::Facts;
use crate::cluster::gateway;
use crate::cluster::state::ClusterState;
use crate::cluster::workers::Worker;
use crate::runtime::child::Kind;

pub const SERVICE: Child = Child { kind: Kind::Service, suffix: WAKE_SUFFIX, build: service };

/// A master that takes longer than this to wake is reported like any other that does not start.
const SLOWEST_WAKE: Duration = Duration::from_secs(120);
/// A pod that is still there after this was not stopped, as when a policy refuses the write.
const SLOWEST_STOP: Duration = Duration::from_secs(60);
const WAKING_PERIOD: Duration = Duration::from_millis(150);
/// It wakes this long before a scheduled run whose workers are to start ahead.
const SCHEDULE_LEAD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sleep {
    /// This leader has yet to read it from the status.
    #[default]
    Unknown,
    Awake {
        idle_since: Option<Timestamp>,
    },
    Drowsy,
    /// Under this generation of the spec. An edit wakes it, so that a bad one shows at once.
    Asleep {
        generation: i64,
        since: Timestamp,
    },
    Waking {
        since: Timestamp,
    },
}

const BUSY: Sleep = Sleep::Awake { idle_since: None };

impl Sleep {
    /// `is_kept` says that the last round wanted a worker, or had a master to replace or files to remove.
    pub fn next(self, facts: &Facts, workers: &[Worker], is_kept: bool) -> Self {
        let cluster = facts.cluster();
        if cluster.stopping() {
            return BUSY;
        }
        let master = facts.master.filter(|pod| !pod.deleting);
        let is_needed = is_needed(facts);
        let is_idle = !is_needed
            && !is_kept
            && workers.is_empty()
            && facts.is_quiet(workers)
            && master.is_some_and(PodView::is_ready)
            && gateway::can_wake(facts);
        let asleep = Self::Asleep { generation: cluster.generation, since: facts.now };
        match self {
            Self::Unknown if facts.observed.was_asleep && master.is_none() => {
                asleep.next(facts, workers, is_kept)
            }
            Self::Unknown => BUSY.next(facts, workers, is_kept),
            Self::Awake { .. } | Self::Drowsy if !is_idle => BUSY,
            Self::Awake { idle_since } => {
                let since = idle_since.unwrap_or(facts.now);
                let is_due = cluster.master.sleep_after.is_some_and(|time| elapsed(since, facts.now) >= time);
                if is_due { Self::Drowsy } else { Self::Awake { idle_since: Some(since) } }
            }
            Self::Drowsy => asleep,
            // The write that stops it has yet to land, and a driver has come without asking.
            Self::Asleep { .. } if master.is_some() && has_applications(facts) => BUSY,
            Self::Asleep { since, .. } if master.is_some() && elapsed(since, facts.now) >= SLOWEST_STOP => {
                BUSY
            }
            // Kubernetes may be deleting this pod already, so no driver must be given it.
            Self::Asleep { .. } if master.is_some() => self,
            Self::Asleep { generation, .. } if is_needed || generation != cluster.generation => {
                Self::Waking { since: facts.now }
            }
            Self::Asleep { .. } => self,
            Self::Waking { since } => {
                let is_up = master.is_some_and(PodView::is_ready) && facts.snapshot().is_some();
                let has_failed = master.is_some_and(|pod| matches!(pod.container, ContainerState::Stuck(_)))
                    || elapsed(since, facts.now) >= SLOWEST_WAKE;
                if is_up || has_failed { BUSY } else { self }
            }
        }
    }

    pub fn is_asleep(self) -> bool {
        matches!(self, Self::Asleep { .. })
    }

    pub fn is_waking(self) -> bool {
        matches!(self, Self::Waking { .. })
    }

    /// Why there is no master, if nothing is wrong.
    pub fn explain(self) -> Option<Explanation> {
        match self {
            Self::Asleep { .. } => {
                Some(Reason::Asleep.because("the master sleeps, and the next job or call wakes it"))
            }
            Self::Waking { .. } => Some(Reason::Waking.because("the master has slept, and is starting")),
            _ => None,
        }
    }
}

fn is_needed(facts: &Facts) -> bool {
    let observed = facts.observed;
    facts.cluster().master.sleep_after.is_none()
        || !observed.claims.is_empty()
        || observed.gateway.as_ref().is_some_and(|report| report.wants_master)
        || until_schedule(facts) == Some(Duration::ZERO)
}

fn has_applications(facts: &Facts) -> bool {
    facts.snapshot().is_some_and(|snapshot| {
        !snapshot.master.applications.is_empty() || !snapshot.master.drivers.is_empty()
    })
}

/// How long it is until the master must wake for a scheduled run.
fn until_schedule(facts: &Facts) -> Option<Duration> {
    let bookings = facts.observed.bookings.iter().filter(|_| facts.cluster().speed_ups.schedule);
    bookings.map(|booking| elapsed(facts.now, booking.due).saturating_sub(SCHEDULE_LEAD)).min()
}

/// Whether the gateway may let a driver go on to the master.
pub fn admits_drivers(state: &ClusterState) -> bool {
    state.cluster().master.sleep_after.is_some()
        && matches!(state.sleep, Sleep::Awake { .. } | Sleep::Waking { .. })
        && state.serving_master().is_some()
        && state.snapshot().is_some()
}

/// Why no Application is admitted, if it is only that the master has slept.
pub fn holds_drivers(state: &ClusterState) -> Option<Explanation> {
    let is_away = state.sleep.is_asleep() || (state.sleep.is_waking() && state.serving_master().is_none());
    is_away.then(|| Reason::Waking.because("its Cluster's master has slept, and is starting"))
}

/// The time until the next round. Somebody waits for a master that is waking.
pub fn period(state: &ClusterState) -> Duration {
    let usual = state.cluster().autoscaler.period;
    if state.sleep.is_waking() && state.snapshot().is_none() { usual.min(WAKING_PERIOD) } else { usual }
}

/// How long no round is needed, if the Cluster has only its gateway and that will say when something is.
pub fn rest(state: &ClusterState) -> Option<Duration> {
    let pods = &state.observed.kubernetes.pods;
    let has_only_gateway = pods.iter().all(|pod| pod.role == Some(Role::Gateway) || pod.driver.is_some());
    let is_resting = state.sleep.is_asleep() && has_only_gateway && state.observed.gateway.is_some();
    // The gateway's answer comes first, unless its connection has been lost without a word.
    let longest = LONGEST_WAIT + Duration::from_secs(10);
    is_resting.then(|| until_schedule(state).map_or(longest, |time| time.min(longest)))
}

fn service(context: &BuildContext, child: Child) -> Built {
    if context.cluster.master.sleep_after.is_none() {
        return Ok(None);
    }
    gateway::service(context, child, Role::Gateway, service_port("http", WAKE_PORT))
}
