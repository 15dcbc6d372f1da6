//! Applications whose executors keep failing. The master launches them again for ever, and more workers would
//! only fail too.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_client::pods::{ContainerState, FaultKind};
use tidepool_common::time::elapsed;

use crate::cluster::state::ClusterState;
use crate::spark::application::{Executor, State};
use crate::spark::exit::Exit;
use crate::spark::poller::FAILURES;

/// An executor that has lived this long shows that they do not all fail.
const SURVIVAL: Duration = Duration::from_secs(60);
/// One whose packets are dropped tries its driver three times, for two minutes each.
const CONNECTING: Duration = Duration::from_secs(400);
const OOM_KILLS_KEPT: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Failing {
    /// By application ID.
    applications: BTreeMap<String, Health>,
    /// The last workers that the kernel ended for their memory.
    oom_killed: VecDeque<IpAddr>,
}

#[derive(Clone, Debug, Default)]
struct Health {
    /// Its oldest executor, and since when that has been so.
    oldest: Option<(u32, Timestamp)>,
    /// The last executor that failed, and how.
    fault: Option<(u32, Exit)>,
    has_recovered: bool,
}

impl Failing {
    pub fn observe(&mut self, state: &ClusterState) {
        for pod in state.workers.iter().filter(|worker| worker.just_ended).map(|worker| worker.pod) {
            if let ContainerState::Ended(fault) = &pod.container
                && fault.kind == FaultKind::OutOfMemory
                && let Some(ip) = pod.ip
            {
                self.oom_killed.truncate(OOM_KILLS_KEPT);
                self.oom_killed.push_front(ip);
            }
        }
        if let Some(snapshot) = state.snapshot() {
            self.applications.retain(|id, _| snapshot.master.applications.iter().any(|live| live.id == *id));
        }
    }

    pub fn check(&mut self, state: &ClusterState, id: &str) -> Option<Explanation> {
        let rows = state.snapshot()?.executors(id);
        let work = state.work(id);
        if work.is_some_and(|work| work.other_python) {
            return Some(Reason::ExecutorsFailing.because(
                "its tasks keep failing, because its driver has another version of Python than the workers: run the \
                 driver from the cluster's image, or set spark.pyspark.python",
            ));
        }
        let exit = |row: &Executor| match &row.state {
            State::Exited(exit) => exit.clone(),
            State::Lost if self.oom_killed.iter().any(|ip| row.worker.contains(&format!("-{ip}-"))) => {
                Some(Exit::OutOfMemory)
            }
            _ => Some(Exit::Orderly),
        };
        let ended = rows.iter().rev().filter(|row| row.state != State::Granted).take(FAILURES);
        let ended: Vec<_> = ended.map(|row| Some((row.id, exit(row)?))).collect();
        if ended.is_empty() {
            return None;
        }
        let health = self.applications.entry(id.into()).or_default();
        let oldest = rows.iter().find(|row| row.state == State::Granted).map(|row| row.id);
        health.oldest =
            oldest.map(|id| health.oldest.filter(|(was, _)| *was == id).unwrap_or((id, state.now)));
        // A log that could not be read changes nothing.
        if ended.iter().flatten().any(|(_, exit)| *exit == Exit::Orderly) {
            health.fault = None;
        } else if ended.iter().flatten().count() == FAILURES && health.fault != ended[0] {
            health.fault = ended[0].clone();
            health.has_recovered = false;
        }
        let (_, exit) = health.fault.as_ref()?;
        let survival = if matches!(exit, Exit::Unreachable(_)) { CONNECTING } else { SURVIVAL };
        let works = work.and_then(|work| work.stages.as_ref()).is_some_and(|stages| stages.has_running_tasks);
        health.has_recovered |= (works && *exit != Exit::OutOfMemory)
            || health.oldest.is_some_and(|(_, since)| elapsed(since, state.now) >= survival);
        (!health.has_recovered).then(|| explain(id, exit))
    }
}

fn explain(id: &str, exit: &Exit) -> Explanation {
    let cause = match exit {
        Exit::Unreachable(address) => format!(
            "they cannot reach its driver at {}: set SPARK_LOCAL_HOSTNAME in the driver's pod to that pod's IP, and \
             label the pod tidepool.dev/client=<cluster> where NetworkPolicies deny by default",
            address.as_deref().unwrap_or("the address that it gave")
        ),
        Exit::OutOfMemory => {
            "they run out of memory: raise spark.executor.memory, or the group's memoryOverhead if \
                              workers end as OOMKilled"
                .into()
        }
        Exit::OtherSpark => {
            "its driver has another version of Spark: run the driver from the cluster's image".into()
        }
        Exit::WrongSecret => {
            "its driver does not accept their secret: give it the one in authSecretRef".into()
        }
        Exit::Crashed | Exit::Orderly => format!("they do not start: `tidepool logs --app {id}` shows why"),
    };
    Reason::ExecutorsFailing.because(format!("its executors keep failing, because {cause}"))
}
