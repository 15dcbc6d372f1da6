//! Writes each Queue's status, and only when it differs from what the Queue has.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use kube::api::{ObjectMeta, Patch};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tidepool_api::quantity::{self, Quantity, Resources};
use tidepool_api::queue::{OperatorPart, Queue, QueueStatus};
use tidepool_client::watch::Change;
use tidepool_common::lock;
use tidepool_scaling::allocator::QueueReport;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Allocator;
use crate::runtime::clock::Clock;
use crate::runtime::conditions::Conditions;
use crate::runtime::kubernetes::applying;

/// The least time between two rounds of writes, however many passes there are.
const PACE: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
const DEADLINE: Duration = Duration::from_secs(10);
const WRITES_AT_ONCE: usize = 8;

pub struct Statuses {
    /// The namespaces that this operator looks after. Empty for all.
    namespaces: Vec<String>,
    clock: Arc<dyn Clock>,
    stored: Mutex<BTreeMap<String, (ObjectMeta, QueueStatus)>>,
    changed: Notify,
}

impl Statuses {
    pub fn new(namespaces: Vec<String>, clock: Arc<dyn Clock>) -> Self {
        Self { namespaces, clock, stored: Mutex::default(), changed: Notify::new() }
    }

    pub fn observe(&self, change: &Change<Queue>) {
        let entry = |queue: &Queue| {
            (queue.name_any(), (queue.metadata.clone(), queue.status.clone().unwrap_or_default()))
        };
        let mut stored = lock(&self.stored);
        match change {
            Change::Listed(queues) => *stored = queues.iter().map(entry).collect(),
            Change::Put(queue) => stored.extend([entry(queue)]),
            Change::Deleted(queue) => drop(stored.remove(&queue.name_any())),
        }
        self.changed.notify_one();
    }

    pub async fn publish(&self, allocator: &Allocator, api: Api<Queue>, may_write: impl Fn() -> bool) {
        let mut passes = allocator.0.passes.subscribe();
        let mut pause = PACE;
        loop {
            if pause == PACE {
                tokio::select! {
                    biased;
                    _ = passes.changed() => {}
                    () = self.changed.notified() => {}
                }
            }
            let Some(reports) = allocator.state().ledger.reports() else {
                pause = PACE;
                continue;
            };
            allocator.0.metrics.show(&reports);
            let writes: Vec<_> = reports.iter().filter_map(|report| self.due(report)).collect();
            let writes = futures::stream::iter(writes)
                .take_while(|_| ready(may_write()))
                .map(|(name, patch)| write(api.clone(), name, patch));
            let written: Vec<bool> = writes.buffer_unordered(WRITES_AT_ONCE).collect().await;
            pause = if written.contains(&false) { SLOWEST_RETRY.min(pause * 2) } else { PACE };
            sleep(pause).await;
        }
    }

    /// The Queue's name and its patch, which names a version: another operator may have added its part since.
    fn due(&self, report: &QueueReport) -> Option<(String, Value)> {
        let now = self.clock.now();
        let stored = lock(&self.stored);
        let (metadata, old) = stored.get(&report.name)?;
        let new = status(report, &self.namespaces, metadata.generation, old, now);
        (new != *old).then(|| {
            let api_version = Queue::api_version(&());
            let kind = Queue::kind(&());
            let metadata = json!({"resourceVersion": metadata.resource_version});
            (
                report.name.clone(),
                json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "status": new}),
            )
        })
    }
}

async fn write(api: Api<Queue>, name: String, patch: Value) -> bool {
    let error = match timeout(DEADLINE, api.patch_status(&name, &applying(), &Patch::Apply(patch))).await {
        Ok(Ok(_)) => return true,
        // The watch will tell what became of it.
        Ok(Err(kube::Error::Api(refusal))) if matches!(refusal.code, 404 | 409) => return true,
        Ok(Err(error)) => error.to_string(),
        Err(elapsed) => elapsed.to_string(),
    };
    tracing::warn!(queue = name, error, "a Queue's status was not written, and will be retried");
    false
}

fn status(
    report: &QueueReport,
    namespaces: &[String],
    generation: Option<i64>,
    old: &QueueStatus,
    now: Timestamp,
) -> QueueStatus {
    let conditions = Conditions { previous: &old.conditions, generation, now };
    let ready = match &report.fault {
        None => conditions.make("Ready", true, "Ready", "Clusters can grow in this queue".to_owned()),
        Some(fault) => conditions.make("Ready", false, fault.reason(), fault.to_string()),
    };
    let overcommitted = match &report.overcommitted {
        None => conditions.make("Overcommitted", false, "GuaranteesFit", String::new()),
        Some(why) => conditions.make("Overcommitted", true, "GuaranteesExceedCapacity", why.clone()),
    };
    // A part that shares a namespace with ours is our own, or that of an operator whose place we took.
    let is_anothers = |part: &&OperatorPart| {
        !namespaces.is_empty() && !part.namespaces.iter().any(|namespace| namespaces.contains(namespace))
    };
    let mut operators: Vec<_> = old.operators.iter().filter(is_anothers).cloned().collect();
    let used = written(&sum(&report.used, operators.iter().map(|part| &part.used)));
    let wanted = written(&sum(&report.wanted, operators.iter().map(|part| &part.wanted)));
    if !namespaces.is_empty() && report.used.len() + report.wanted.len() > 0 {
        let used = written(&report.used);
        let wanted = written(&report.wanted);
        operators.push(OperatorPart { namespaces: namespaces.into(), used, wanted });
        operators.sort();
    }
    QueueStatus {
        observed_generation: generation,
        used,
        wanted,
        conditions: vec![ready, overcommitted],
        operators,
    }
}

fn sum<'a>(ours: &Resources, theirs: impl Iterator<Item = &'a BTreeMap<String, String>>) -> Resources {
    let mut sum = ours.clone();
    for (name, amount) in theirs.flatten() {
        let total = sum.entry(name.clone()).or_default();
        *total = total.saturating_add(amount.parse().map_or(0, |amount: Quantity| amount.of(name)));
    }
    sum
}

/// The printer columns read these three, so they are there at zero too.
fn written(resources: &Resources) -> BTreeMap<String, String> {
    let zeroes = ["pods", "cpu", "memory"].map(|name| (name, 0));
    let amounts = zeroes.into_iter().chain(resources.iter().map(|(name, amount)| (&**name, *amount)));
    amounts.map(|(name, amount)| (name.to_owned(), quantity::format(name, amount))).collect()
}

#[cfg(test)]
mod tests {
    use tidepool_scaling::allocator::Ledger;

    use super::*;

    fn report(pods: i64) -> QueueReport {
        let mut ledger = Ledger::new(0);
        ledger.pass();
        let used: Resources = [("pods".into(), pods)].into_iter().filter(|_| pods > 0).collect();
        QueueReport { wanted: used.clone(), used, ..ledger.reports().unwrap().remove(0) }
    }

    #[test]
    fn a_status_that_is_read_back_needs_no_second_write() {
        let first = status(&report(0), &[], Some(1), &QueueStatus::default(), Timestamp::now());
        let stored: QueueStatus = serde_json::from_value(json!(first)).unwrap();
        assert_eq!(status(&report(0), &[], Some(1), &stored, Timestamp::MAX), stored);
        assert_ne!(status(&report(0), &[], Some(2), &stored, Timestamp::MAX), stored);
    }

    #[test]
    fn operators_of_different_namespaces_add_up_and_one_that_takes_over_replaces() {
        let mut stored = QueueStatus::default();
        for (namespaces, pods, total) in
            [("a", 1, 1), ("b", 2, 3), ("a", 1, 3), ("b c", 4, 5), ("a", 0, 4), ("", 7, 7)]
        {
            let namespaces: Vec<_> = namespaces.split_whitespace().map(String::from).collect();
            stored = status(&report(pods), &namespaces, Some(1), &stored, Timestamp::UNIX_EPOCH);
            assert_eq!(stored.used["pods"], total.to_string(), "{stored:?}");
        }
        assert_eq!(stored.operators, []);
    }
}
