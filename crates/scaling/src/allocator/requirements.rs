//! What a pod asks of a node, counted as the scheduler counts it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Written;
use tidepool_api::quantity::{Quantity, Resources};

use super::placement::Placement;

/// All that decides whether a worker fits a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodRequirements {
    pub(super) requests: Resources,
    pub(super) placement: Placement,
}

impl PodRequirements {
    pub fn of(spec: &PodSpec) -> Self {
        Self { requests: requests(spec, None), placement: Placement::of(spec) }
    }

    /// A worker that may use any untainted node.
    pub fn requesting(requests: Resources) -> Self {
        Self { requests, placement: Placement::default() }
    }

    pub fn requests(&self) -> &Resources {
        &self.requests
    }

    /// A pod's own requests, unless they are this shape's.
    pub fn other(&self, requests: &[(String, i64)]) -> Option<Resources> {
        let same = requests.iter().map(|(name, amount)| (name, amount)).eq(&self.requests);
        (!same).then(|| requests.iter().cloned().collect())
    }
}

/// The API server admits no pod or node with a malformed quantity, so skipping one loses nothing.
pub(super) fn parse(written: Option<&BTreeMap<String, Written>>) -> Resources {
    let amount = |name: &String, text: &str| Some((name.clone(), text.parse::<Quantity>().ok()?.of(name)));
    written.into_iter().flatten().filter_map(|(name, text)| amount(name, &text.0)).collect()
}

fn merge(into: &mut Resources, from: Resources, combine: fn(i64, i64) -> i64) {
    for (name, amount) in from {
        let held = into.entry(name).or_default();
        *held = combine(*held, amount);
    }
}

/// A limit stands in for a missing request, as it will once the API server has applied its defaults.
fn requested(resources: Option<&ResourceRequirements>) -> Resources {
    let mut amounts = parse(resources.and_then(|resources| resources.limits.as_ref()));
    amounts.extend(parse(resources.and_then(|resources| resources.requests.as_ref())));
    amounts
}

/// A container that is being resized in place holds the larger of its old and new requests.
fn held_by(container: &Container, status: Option<&PodStatus>) -> Resources {
    let mut amounts = requested(container.resources.as_ref());
    let lists = status.into_iter().flat_map(|s| [&s.container_statuses, &s.init_container_statuses]);
    if let Some(status) = lists.flatten().flatten().find(|status| status.name == container.name) {
        merge(&mut amounts, parse(status.resources.as_ref().and_then(|r| r.requests.as_ref())), i64::max);
        merge(&mut amounts, parse(status.allocated_resources.as_ref()), i64::max);
    }
    amounts
}

/// The larger of what the pod needs while it runs and at any step of its start, plus its overhead.
pub fn requests(spec: &PodSpec, status: Option<&PodStatus>) -> Resources {
    let mut total = Resources::new();
    let mut start = Resources::new();
    for container in spec.init_containers.iter().flatten() {
        let mut own = held_by(container, status);
        if container.restart_policy.as_deref() == Some("Always") {
            merge(&mut total, own, i64::saturating_add);
        } else {
            merge(&mut own, total.clone(), i64::saturating_add);
            merge(&mut start, own, i64::max);
        }
    }
    for container in &spec.containers {
        merge(&mut total, held_by(container, status), i64::saturating_add);
    }
    merge(&mut total, start, i64::max);
    if let Some(whole_pod) = &spec.resources {
        for (name, limit) in parse(whole_pod.limits.as_ref()) {
            total.entry(name).or_insert(limit);
        }
        total.extend(parse(whole_pod.requests.as_ref()));
    }
    merge(&mut total, parse(spec.overhead.as_ref()), i64::saturating_add);
    total.retain(|_, amount| *amount > 0);
    total
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn container(cpu: &str) -> Value {
        json!({"name": "c", "resources": {"requests": {"cpu": cpu}}})
    }

    fn sidecar(cpu: &str) -> Value {
        json!({"name": "s", "restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn requests_are_counted_as_the_scheduler_counts_them() {
        let limited = json!({"name": "c", "resources": {"limits": {"cpu": "3"}}});
        let both = json!({"name": "c", "resources": {"limits": {"cpu": "3"}, "requests": {"cpu": "1"}}});
        let one = [container("1")];
        for (spec, millis) in [
            (json!({"containers": [container("1"), container("500m")]}), 1500),
            (json!({"containers": [limited]}), 3000),
            (json!({"containers": [both]}), 1000),
            (json!({"containers": one, "initContainers": [container("4"), container("2")]}), 4000),
            (json!({"containers": one, "initContainers": [sidecar("2")]}), 3000),
            (json!({"containers": one, "initContainers": [sidecar("2"), container("4")]}), 6000),
            (json!({"containers": one, "initContainers": [container("4"), sidecar("2")]}), 4000),
            (json!({"containers": one, "overhead": {"cpu": "250m"}}), 1250),
            (json!({"containers": one, "resources": {"requests": {"cpu": "5"}}}), 5000),
            (json!({"containers": one, "resources": {"limits": {"cpu": "5"}}}), 1000),
        ] {
            assert_eq!(
                PodRequirements::of(&from_value(spec.clone()).unwrap()).requests["cpu"],
                millis,
                "{spec}"
            );
        }
    }

    #[test]
    fn a_pod_that_is_shrinking_in_place_still_holds_its_old_size() {
        let spec = from_value(json!({"containers": [container("1")]})).unwrap();
        let status = json!({"containerStatuses": [{"name": "c", "allocatedResources": {"cpu": "2"}}]});
        assert_eq!(requests(&spec, Some(&from_value(status).unwrap()))["cpu"], 2000);
    }
}
