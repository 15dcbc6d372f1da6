//! The promise that every application is served, or told why not.

use tidepool_api::cluster::Cluster;
use tidepool_api::status::ClusterStatus;
use tidepool_scaling::autoscaler::packing::Room;
use tidepool_testkit::model::{Application, Phase};

use super::edits::is_mistyped;
use super::world::World;
use crate::cluster::desired::Desired;

/// The cores, memory and GPUs of an executor of each profile.
fn sizes(app: &Application) -> impl Iterator<Item = (u32, u32, u32)> {
    let default = (app.asks.executor_cores.unwrap_or(1), app.asks.executor_memory_mb, app.asks.gpus);
    [default].into_iter().chain(app.asks.profile.map(|profile| (1, profile.memory_mb, profile.gpus)))
}

fn fits<'a>(app: &Application, rooms: impl Iterator<Item = &'a Room> + Clone) -> bool {
    sizes(app).all(|(cores, memory_mb, gpus)| {
        let holds =
            |it: &Room| it.cores >= cores && it.memory_mib >= memory_mb && it.devices.len() as u32 >= gpus;
        rooms.clone().any(holds)
    })
}

fn desired(cluster: &Cluster) -> Option<Desired> {
    let mut desired = Desired::new(cluster, Default::default()).ok()?;
    desired.remember(cluster);
    Some(desired)
}

impl World {
    /// Just before an edit: the applications that a shape which has worked is large enough for.
    pub fn note_cover(&mut self, c: usize, cluster: &Cluster) {
        let Some(desired) = desired(cluster) else { return };
        let is_proven =
            |group: &usize| desired.proven.iter().any(|it| it.is_same_revision(&desired.records[*group]));
        let rooms = (0..desired.spec_groups().len()).filter(is_proven).map(|group| &desired.rooms[group]);
        let live = self.sparks[c].applications.iter().filter(|app| app.is_live() && fits(app, rooms.clone()));
        self.covered.extend(live.map(|app| (c, app.id.clone())));
    }

    /// A cluster with no master, or an application that waits although the master has room for it, or with no good
    /// reason in the status.
    pub fn unserved_application(&self, c: usize) -> Option<String> {
        let (spark, cluster) = (&self.sparks[c], self.kube.clusters[c].as_ref()?);
        let status = cluster.status.as_ref().filter(|_| !cluster.spec.suspend)?;
        if spark.phase != Phase::Alive {
            return (!self.is_asleep(c)).then(|| "it has no master".into());
        }
        let (mut scheduled, desired) = (spark.clone(), desired(cluster)?);
        scheduled.schedule();
        let queued = spark.drivers.iter().filter(|driver| driver.known && driver.worker.is_none());
        let mut drivers =
            queued.filter(|it| !is_limited(status) && reason(status, &it.id) != Some("MaxDrivers"));
        if let Some(driver) = drivers.next() {
            return Some(format!(
                "{} waits for no good reason ({:?})",
                driver.id,
                reason(status, &driver.id)
            ));
        }
        let live = spark.applications.iter().zip(&scheduled.applications).filter(|(app, _)| app.is_live());
        live.into_iter().find_map(|(app, scheduled)| {
            let (reason, cap) = (reason(status, &app.id), spark.cap(app));
            if scheduled.granted_cores() > app.granted_cores() {
                return Some(format!("{} is stalled beside a worker with room ({reason:?})", app.id));
            }
            let is_short = sizes(app).zip(0..).any(|((cores, ..), profile)| {
                cap.is_none_or(|max| app.granted_cores() + cores <= max) && app.lacks(profile) > 0
            });
            let is_uncapped = cap.is_none() && app.asks.executor_limit.is_none();
            let is_explained = match reason {
                None => false,
                Some("ExecutorTooLarge" | "WorkerUnused") => {
                    !self.covered.contains(&(c, app.id.clone()))
                        && !fits(app, desired.rooms[..desired.spec_groups().len()].iter())
                }
                Some("Unreadable") => app.asks.is_unreadable,
                Some("ExecutorsFailing") => app.asks.fails,
                Some("BarrierWaiting") => app.waits_at_barrier() && (is_limited(status) || !is_short),
                Some("Uncapped") => is_uncapped && !app.waits_at_barrier(),
                Some("BehindUncapped") => true,
                // A typo is an excuse only where nothing else would do.
                Some("WorkersFailing" | "StartTimeout") if has_typo(cluster) => {
                    let is_sound = |group: &usize| {
                        cluster.spec.worker_groups.get(*group).is_none_or(|it| !is_mistyped(&it.pod_template))
                    };
                    let sound =
                        || (0..desired.rooms.len()).filter(is_sound).map(|group| &desired.rooms[group]);
                    spark.applications.iter().any(|app| app.is_live() && !fits(app, sound()))
                }
                Some(_) => is_limited(status),
            };
            // One that has no cap could always take more, but only the first of them has to be pointed out.
            let is_content = is_uncapped
                && app.granted_cores() >= app.asks.tasks.unwrap_or(1)
                && status
                    .waiting
                    .iter()
                    .any(|it| ["Uncapped", "BarrierWaiting"].contains(&it.reason.as_str()));
            let must_be_named = (is_short && !is_content)
                || app.asks.is_unreadable
                || app.waits_at_barrier()
                || (app.asks.fails && app.granted_cores() > 0);
            (must_be_named && !is_explained)
                .then(|| format!("{} waits for no good reason ({reason:?}): {:?}", app.id, app.asks))
        })
    }

    /// Counts the kinds of application that were there to be served, so that a run without them is noticed.
    pub fn note_service(&mut self, c: usize) {
        let Some(cluster) = &self.kube.clusters[c] else { return };
        let (Some(status), Some(desired)) = (&cluster.status, desired(cluster)) else { return };
        let mut seen = Vec::new();
        for app in self.sparks[c].applications.iter().filter(|app| app.is_live() && app.granted_cores() > 0) {
            seen.extend([
                ("served in spite of a typo", has_typo(cluster)),
                (
                    "served by an earlier shape",
                    !fits(app, desired.rooms[..desired.spec_groups().len()].iter()),
                ),
                ("served with a GPU", app.granted().any(|executor| executor.gpus > 0)),
                ("served by profile", app.granted().any(|executor| executor.profile > 0)),
                ("served at a barrier", app.asks.barrier.is_some() && !app.waits_at_barrier()),
                ("named for failing executors", reason(status, &app.id) == Some("ExecutorsFailing")),
                ("named as unreadable", reason(status, &app.id) == Some("Unreadable")),
            ]);
        }
        seen.push((
            "master goes back",
            is_mistyped(&cluster.spec.master.pod_template) && !cluster.spec.suspend,
        ));
        seen.into_iter().filter(|(_, holds)| *holds).for_each(|(what, _)| self.note(what, String::new));
    }
}

pub fn has_typo(cluster: &Cluster) -> bool {
    let groups = cluster.spec.worker_groups.iter().map(|group| &group.pod_template);
    groups.chain([&cluster.spec.master.pod_template]).any(is_mistyped)
}

fn is_limited(status: &ClusterStatus) -> bool {
    status.condition("Limited").is_some_and(|limited| limited.status == "True")
}

fn reason<'a>(status: &'a ClusterStatus, id: &str) -> Option<&'a str> {
    status.waiting.iter().find(|waiting| waiting.app_id == id).map(|waiting| waiting.reason.as_str())
}
