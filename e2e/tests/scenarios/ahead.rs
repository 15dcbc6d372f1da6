//! Workers that start before Spark asks for them.

use jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tidepool_e2e::simulated::model::App;

use crate::{ETL, running};

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_whole_backlog_is_grown_for_unless_that_is_turned_off() {
    let spec = |backlog| json!({"speedUps": {"backlog": backlog}});
    let (world, _operator) = running("backlog", spec(false), 0).await;
    let app = world.spark(ETL, |spark| spark.submit(App { tasks: Some(12), ..App::dynamic(1, 2) }));
    world.until_workers(ETL, 1).await;
    world.holds(ETL, 3, "it has what Spark asks for", || world.births(ETL).len() == 1).await;
    world.spark(ETL, |spark| spark.finish(&app));
    world.until_workers(ETL, 0).await;

    world.apply(ETL, spec(true)).await;
    world.until_seen(ETL).await;
    world.set_start_delay(std::time::Duration::from_secs(3600));
    world.spark(ETL, |spark| spark.submit(App { tasks: Some(12), ..App::dynamic(1, 2) }));
    world.until("six workers have been started", || world.births(ETL).len() == 1 + 6).await;
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn a_run_records_its_executors_and_a_schedule_has_their_workers_before_the_next() {
    let (world, _operator) = running("booked", json!({"workerGroups": [{"cores": 1}]}), 0).await;
    let (api, params) = (world.api_of("Application"), PatchParams::default());
    let status = async |name| api.get(name).await.unwrap().data["status"].take();

    // Until it has seen a worker start, the operator books 70 s ahead.
    let due = Timestamp::now() + SignedDuration::from_secs(100);
    let schedule = json!({"cron": due.strftime("%M %H * * *").to_string()});
    world.submit("nightly", json!({"cluster": ETL, "schedule": schedule})).await;
    world
        .eventually("it is scheduled", async || status("nightly").await["nextScheduleTime"].is_string())
        .await;
    api.patch_status("nightly", &params, &Patch::Merge(json!({"status": {"expectedExecutors": 3}})))
        .await
        .unwrap();
    world.until("three workers have been started", || world.births(ETL).len() == 3).await;
    assert!(status("nightly").await["lastScheduleTime"].is_null(), "the run has begun");

    world.submit("run", json!({"cluster": ETL, "main": "endless.py"})).await;
    let label = json!({"metadata": {"labels": {"tidepool.dev/schedule": "other"}}});
    api.patch("run", &params, &Patch::Merge(label)).await.unwrap();
    world.eventually("the run has its record", async || status("run").await["firstExecutors"] == 1).await;
}
