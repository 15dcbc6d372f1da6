//! A worker counts against the queue that granted it, whatever becomes of the spec, until another takes it on.

use tidepool_client::pods::PodView;
use tidepool_scaling::allocator::{Charge, Grant};

use super::Worker;
use crate::cluster::action::Action;
use crate::cluster::state::ClusterState;

pub fn charges<'a>(workers: impl Iterator<Item = &'a PodView>) -> Vec<Charge> {
    let mut charges = Vec::<Charge>::new();
    for (pod, queue) in workers.filter_map(|pod| Some((pod, pod.queue.as_deref()?))) {
        let at = charges.iter().position(|charge| charge.queue == queue).unwrap_or_else(|| {
            charges.reserve_exact(1);
            charges.push(Charge { queue: queue.into(), workers: 0, requests: Vec::new() });
            charges.len() - 1
        });
        let Charge { workers, requests, .. } = &mut charges[at];
        *workers += 1;
        for (name, amount) in &pod.requests {
            match requests.iter_mut().find(|(summed, _)| summed == name) {
                Some((_, sum)) => *sum = sum.saturating_add(*amount),
                None => requests.push((name.clone(), *amount)),
            }
        }
    }
    charges
}

pub fn take_on(state: &ClusterState, grant: &Grant, worker: &Worker) -> Option<Action> {
    let is_elsewhere = worker.pod.queue.as_deref() != Some(&state.cluster().queue);
    (is_elsewhere && grant.queue_has_room && worker.takes_slot())
        .then(|| Action::SetQueue { pod: worker.pod.into() })
}
