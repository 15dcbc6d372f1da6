//! The executors that one application has asked for and not been given, for each of its resource profiles.

use tidepool_scaling::autoscaler::packing::ExecutorRequest;

use crate::cluster::state::ClusterState;
use crate::spark::Snapshot;
use crate::spark::application::{Page, State};
use crate::spark::driver::Stages;
use crate::spark::master::Application;

/// A backlog that the executors at hand clear in this time is left to Spark's ramp.
const SHORT_BACKLOG_SECONDS: u64 = 10;

/// The default profile's come first. Those that are met are there too, for their size.
pub fn unmet(
    state: &ClusterState,
    snapshot: &Snapshot,
    application: &Application,
    page: &Page,
) -> Vec<ExecutorRequest> {
    let id = &application.id;
    let work = snapshot.work.get(id);
    let size = work.and_then(|work| work.settings.as_ref()).map(|settings| settings.size);
    let cores_each = size.map_or(page.executor_cores, |size| size.cores).map(|cores| cores.max(1));
    let left = |limit: Option<u32>, granted| limit.map_or(u32::MAX, |limit| limit.saturating_sub(granted));
    let mut default = ExecutorRequest {
        cores_each,
        memory_each_mib: application.executor_memory_mib,
        devices_each: snapshot.master.devices(id),
        executors: left(page.executor_limit, page.executors_granted),
        cores: left(page.core_cap, page.cores_granted),
    };
    if page.is_uncapped() {
        match work.and_then(|work| work.stages.as_ref()).map(Stages::total) {
            Some(tasks) => {
                let cores = tasks.saturating_mul(size.map_or(1, |size| size.cores_per_task));
                default.cores = cores.saturating_sub(page.cores_granted);
                round_up(&mut default);
            }
            None => default.executors = u32::from(page.cores_granted == 0),
        }
    }
    let (Some(mut limit), Some(settings)) =
        (page.executor_limit, work.and_then(|work| work.settings.as_ref()))
    else {
        return vec![default];
    };

    // The master shows only the sum of the profiles' targets. What the others' tasks do not explain is the default's.
    let mut all = Vec::new();
    let mut granted_by_default = page.executors_granted;
    for (number, profile) in &settings.profiles {
        let rows = page.executors.iter();
        let granted = rows.filter(|row| row.profile == *number && row.state == State::Granted).count() as u32;
        let mut request = ExecutorRequest {
            cores_each: profile.cores.or(cores_each),
            memory_each_mib: profile.memory_mib.unwrap_or(default.memory_each_mib),
            devices_each: profile.devices.as_ref().unwrap_or(&default.devices_each).clone(),
            ..default
        };
        let tasks = work.and_then(|work| work.stages.as_ref()?.runnable.get(number)).unwrap_or(&0);
        let needed =
            tasks.div_ceil(profile.tasks_at_once(request.cores_each.unwrap_or(1), &request.devices_each));
        let (least, most) = settings.executors;
        let target = needed.min(most).max(granted.min(least)).min(limit);
        request.executors = target.saturating_sub(granted);
        limit -= target;
        granted_by_default = granted_by_default.saturating_sub(granted);
        all.push(request);
    }
    // Only while Spark itself asks for more, and for tasks that will still be there when new workers are.
    let stages = work.and_then(|work| work.stages.as_ref()).filter(|stages| {
        let slots = u64::from(page.cores_granted / settings.size.cores_per_task);
        stages.seconds_left.is_none_or(|left| left > slots * SHORT_BACKLOG_SECONDS)
    });
    if let Some(((stages, ratio), cores)) = stages.zip(settings.allocation_ratio).zip(cores_each)
        && limit > granted_by_default
        && default.devices_each.is_empty()
        && state.cluster().speed_ups.backlog
    {
        let tasks = f64::from(*stages.runnable.get(&0).unwrap_or(&0)) * ratio;
        let needed = (tasks / f64::from((cores / settings.size.cores_per_task).max(1))).ceil() as u32;
        limit = limit.max(needed.min(settings.executors.1));
    }
    all.insert(0, ExecutorRequest { executors: limit.saturating_sub(granted_by_default), ..default });
    all
}

/// To whole executors.
pub fn round_up(request: &mut ExecutorRequest) {
    request.cores =
        request.cores.checked_next_multiple_of(request.cores_each.unwrap_or(1)).unwrap_or(request.cores);
}
