//! An API server that goes silent, or asks for a pause.

use crate::{ETL, running, uids};
use serde_json::json;
use std::time::Duration;
use tidepool_e2e::simulated::model::App;

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_silent_watch_is_reported_and_no_worker_goes_until_it_speaks() {
    let spec = |min| json!({"workerGroups": [{"min": min}]});
    let (world, operator) = running("silent-watch", spec(2), 2).await;
    let before = uids(world.workers(ETL));
    operator.proxy.stall_pod_watches(true);
    world.until("Observed says why", || world.reason(ETL, "Observed") == "StaleCache").await;
    world.apply(ETL, spec(0)).await;
    world.until_seen(ETL).await;
    let is_kept = || uids(world.workers(ETL)) == before && world.spark(ETL, |spark| spark.fenced.is_empty());
    world.holds(ETL, 4, "the idle workers stay", is_kept).await;
    operator.proxy.stall_pod_watches(false);
    world.until("Observed clears", || world.is(ETL, "Observed")).await;
    world.until_workers(ETL, 0).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_throttled_resource_is_left_alone_for_as_long_as_the_server_asks() {
    const PAUSE: Duration = Duration::from_secs(3);
    /// Requests that arrive this soon after the first refusal may have been sent before it.
    const IN_FLIGHT: Duration = Duration::from_secs(1);

    let (world, operator) = running("throttled", json!({"workerGroups": [{"min": 1}]}), 1).await;
    operator.proxy.throttle(Some(("/pods", PAUSE)));
    // One pod is to be relabelled as busy, and two are to be created.
    world.spark(ETL, |spark| spark.submit(App::capped(3, 2)));
    world.until("a request is refused", || !operator.proxy.refused().is_empty()).await;
    let first = operator.proxy.refused()[0].at;
    let times = || operator.proxy.refused().into_iter().map(|request| request.at - first);
    world.until("the operator tries again", || times().any(|time| time >= PAUSE)).await;
    let early: Vec<_> = times().filter(|time| (IN_FLIGHT..PAUSE).contains(time)).collect();
    assert!(early.is_empty(), "it asked again after {early:?}");
    operator.proxy.throttle(None);
    world.until_workers(ETL, 3).await;
}
