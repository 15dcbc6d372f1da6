//! Whose each part of a pod is.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tidepool_api::names;
use tidepool_client::pods::{PodView, Role};
use tidepool_wire::usage::{Account, Amounts, State};

use super::MeterInput;
use crate::spark::application::State as Executor;
use crate::spark::master::{Application, Worker};

/// How long after it has registered a driver is expected to name its pod.
const INTRODUCTION_MILLIS: i64 = 30_000;

/// Its holder, with no role or queue, and its shares of a worker's cores and memory and its number of GPUs.
type Part = (Account, Amounts);

pub struct Attribution<'a> {
    pub look: MeterInput<'a>,
    /// By worker. `None` if the master does not say who holds what.
    parts: Option<BTreeMap<IpAddr, Vec<Part>>>,
    /// An application has executors, and may in a moment turn out to be any of several Applications'.
    pub is_unsettled: bool,
}

fn labels(pod: &PodView) -> BTreeMap<String, String> {
    pod.passed.iter().filter(|(key, _)| key != names::QUEUE).cloned().collect()
}

fn of_driver(pod: &PodView) -> Account {
    let (application, user) =
        pod.driver.iter().map(|driver| (driver.application.clone(), driver.user.clone())).next().unzip();
    let application = application.unwrap_or_default();
    let user = user.unwrap_or_default();
    Account { state: State::Held, application, user, labels: labels(pod), ..Account::default() }
}

/// The Connect server's executors go in equal fractions to those who have a call in flight. The fractions of
/// callers that are no shared jobs stay with the server, as does the time in which nobody calls.
fn of_callers(server: &PodView, look: &MeterInput) -> Vec<(Account, f64)> {
    let is_caller = |pod: &PodView| look.callers.is_some_and(|callers| callers.jobs.contains(&pod.name));
    let jobs: Vec<_> = look.pods.iter().filter(|pod| pod.is_shared_job() && is_caller(pod)).collect();
    let others =
        if jobs.is_empty() { 1.0 } else { look.callers.map_or(0.0, |callers| callers.others.into()) };
    let each = 1.0 / (jobs.len() as f64 + others);
    let mut accounts: Vec<_> = jobs.into_iter().map(|pod| (of_driver(pod), each)).collect();
    if others > 0.0 {
        accounts.push((of_driver(server), others * each));
    }
    accounts
}

impl<'a> Attribution<'a> {
    pub fn new(look: MeterInput<'a>) -> Self {
        let mut holders = Self { look, parts: None, is_unsettled: false };
        let Some(snapshot) = look.spark else { return holders };
        let (master, mut parts) = (&snapshot.master, BTreeMap::<_, Vec<_>>::new());
        let workers: BTreeMap<_, _> = master.workers.iter().map(|worker| (&worker.id, worker)).collect();
        let mut place =
            |on: &String, account: Account, [cores, memory_mib, gpus]: [u32; 3], fraction: f64| {
                let Some(worker @ Worker { host: Some(host), .. }) = workers.get(on) else { return };
                let share = |part: u32, of: u32| f64::from(part) / f64::from(of.max(1));
                let amounts = [share(cores, worker.cores), share(memory_mib, worker.memory_mib), gpus.into()];
                parts.entry(*host).or_default().push((account, amounts.map(|amount| amount * fraction)));
            };
        let stranger = |name: &str, user: &str| Account {
            state: State::Held,
            application: name.into(),
            user: user.into(),
            ..Account::default()
        };
        // The drivers that no application has named yet.
        let named = BTreeSet::from_iter(
            master
                .applications
                .iter()
                .filter_map(|application| Some(&snapshot.driver(&application.id, look.pods)?.name)),
        );
        let silent = look
            .pods
            .iter()
            .map(AsRef::as_ref)
            .filter(|pod: &&PodView| pod.is_live_driver() && pod.is_running() && !pod.is_shared_job());
        let silent: Vec<_> = silent.filter(|pod| !named.contains(&pod.name)).collect();
        for Application { id, name, user, executor_memory_mib, age_millis, .. } in
            master.applications.iter().filter(|application| application.cores > 0)
        {
            if !snapshot.applications.contains_key(id) {
                return holders;
            }
            let is_new = *age_millis < INTRODUCTION_MILLIS
                && snapshot.work.get(id).is_none_or(|work| work.settings.is_none());
            let driver = match &silent[..] {
                [only] if is_new => Some(*only),
                _ => snapshot.driver(id, look.pods),
            };
            holders.is_unsettled |= is_new && silent.len() > 1;
            let accounts = match driver {
                Some(server) if server.role == Some(Role::Connect) => of_callers(server, &look),
                _ => vec![(driver.map_or_else(|| stranger(name, user), of_driver), 1.0)],
            };
            let gpus = master.devices(id).get("gpu").copied().unwrap_or(0);
            for executor in
                snapshot.executors(id).iter().filter(|executor| executor.state == Executor::Granted)
            {
                for (account, fraction) in &accounts {
                    place(
                        &executor.worker,
                        account.clone(),
                        [executor.cores, *executor_memory_mib, gpus],
                        *fraction,
                    );
                }
            }
        }
        for driver in &master.drivers {
            place(&driver.worker, stranger(&driver.id, ""), [driver.cores, driver.memory_mib, 0], 1.0);
        }
        Self { parts: Some(parts), ..holders }
    }

    /// All that a pod requests.
    pub fn split(&self, pod: &PodView, is_observed: bool) -> Vec<(Account, Amounts)> {
        let requested = |is_it: fn(&str) -> bool| {
            pod.requests.iter().filter(|(name, _)| is_it(name)).map(|(_, amount)| *amount).sum::<i64>() as f64
        };
        let whole = [
            requested(|name| name == "cpu") / 1000.0,
            requested(|name| name == "memory"),
            requested(|name| name.ends_with("/gpu")),
        ];
        let own = Account {
            role: pod.role.map_or("", Into::into).into(),
            queue: pod.queue.as_deref().unwrap_or(self.look.queue).into(),
            labels: labels(pod),
            ..Account::default()
        };
        let held_by = |mut holder: Account| {
            holder.labels = own.labels.clone().into_iter().chain(holder.labels).collect();
            Account { role: own.role.clone(), queue: own.queue.clone(), ..holder }
        };
        match (pod.role, self.parts.as_ref().filter(|_| is_observed)) {
            (Some(Role::Driver | Role::Connect), _) => vec![(held_by(of_driver(pod)), whole)],
            (Some(Role::Worker), None) => vec![(Account { state: State::Unknown, ..own }, whole)],
            (Some(Role::Worker), Some(parts)) => {
                let mut left = whole;
                let mut all = Vec::new();
                for (holder, [cores, memory, gpus]) in
                    pod.ip.and_then(|ip| parts.get(&ip)).into_iter().flatten()
                {
                    let mut part = [cores * whole[0], memory * whole[1], *gpus];
                    for (part, left) in part.iter_mut().zip(&mut left) {
                        *part = part.min(*left);
                        *left -= *part;
                    }
                    all.push((held_by(holder.clone()), part));
                }
                all.push((Account { state: State::Idle, ..own }, left));
                all
            }
            _ => vec![(own, whole)],
        }
    }

    /// Each application that has or lacks executors: its ID, its cores, and those with what it lacks.
    pub fn demand(&self) -> impl Iterator<Item = (&str, u32, u32)> {
        let applications = self.look.spark.iter().flat_map(|snapshot| &snapshot.master.applications);
        applications.filter_map(|Application { id, cores, .. }| {
            let requests = self
                .look
                .pending_apps
                .iter()
                .filter(|pending| pending.id == *id)
                .flat_map(|pending| &pending.requests);
            let lacking = requests.map(|request| {
                request.cores.min(request.executors.saturating_mul(request.cores_each.unwrap_or(1)))
            });
            let wanted = lacking.fold(*cores, u32::saturating_add);
            (wanted > 0).then_some((id.as_str(), *cores, wanted))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;
    use tidepool_testkit::typed;
    use tidepool_wire::exchange::Callers;

    use super::*;
    use crate::cluster::meter::tests::look;

    #[test]
    fn the_servers_executors_are_shared_among_those_who_call_it() {
        let pod = |name: &str| {
            let metadata = json!({"name": name, "annotations": {names::ATTEMPT: "1", names::SHARED: "true"}});
            Arc::new(PodView::from(&typed(json!({"metadata": metadata, "spec": {"containers": []}}))))
        };
        let (server, pods) = (pod("server"), [pod("a"), pod("b")]);
        for (jobs, others, expected) in [
            (&[][..], 0, &[("server", 1.0)][..]),
            (&["a"], 0, &[("a", 1.0)]),
            (&["a", "b"], 2, &[("a", 0.25), ("b", 0.25), ("server", 0.5)]),
            (&["gone"], 0, &[("server", 1.0)]),
        ] {
            let callers = Callers { jobs: jobs.iter().map(|job| job.to_string()).collect(), others };
            let accounts = of_callers(&server, &MeterInput { callers: Some(&callers), ..look(&pods) });
            let shares = accounts.iter().map(|(account, fraction)| (account.application.as_str(), *fraction));
            assert_eq!(Vec::from_iter(shares), expected);
        }
    }
}
