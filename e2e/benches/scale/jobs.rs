//! Applications that are applied at once, beside as many of Kubernetes' own Jobs.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::batch::v1::Job;
use serde_json::json;
use tidepool_e2e::example;
use tidepool_e2e::simulated::{SELF_SCHEDULED, World, merged};
use tidepool_testkit::typed;

use crate::measure::{Report, cpu_seconds, quiet, rss_mib};

pub async fn run(count: usize, report: &mut Report) {
    let world = crate::world("jobs", count / 100 + 1).await;
    let operator = world.operator_for_all(&[]).await;
    let mut spec = crate::spec(0, count / 32 + 1);
    spec["workerGroups"][0] = merged(spec["workerGroups"][0].clone(), json!({"cores": 32, "memory": "32Gi"}));
    crate::create_cluster(&world, "etl", spec).await;
    world.until("the cluster is ready", || world.is("etl", "Ready")).await;
    quiet(&world.client).await;

    let template = json!({"spec": {"schedulerName": SELF_SCHEDULED}});
    let job = example::load("own-driver/job.yaml").expect("the example").remove(1);
    let job = merged(job, json!({"spec": {"template": template}}));
    let jobs = until_pods(&world, "/", count, async |name| {
        let job: Job = typed(merged(job.clone(), json!({"metadata": {"name": name}})));
        world.api().create(&Default::default(), &job).await.expect("a valid Job");
    })
    .await;
    quiet(&world.client).await;

    let (before, mut most) = (cpu_seconds(&operator), 0.0f64);
    let spec = json!({"cluster": "etl", "main": "endless.py", "driver": {"podTemplate": template}});
    let measure = async {
        let seconds =
            until_pods(&world, "etl/driver", count, async |name| world.submit(&name, spec.clone()).await)
                .await;
        let cores = (cpu_seconds(&operator) - before) / seconds;
        quiet(&world.client).await;
        (seconds, cores)
    };
    let sample = async {
        loop {
            most = most.max(rss_mib(&operator));
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let (seconds, cores) = tokio::select! { figures = measure => figures, () = sample => unreachable!() };
    report.figure(&format!("{count} Jobs have their pods"), jobs, "s");
    report.figure(&format!("{count} Applications have their drivers' pods"), seconds, "s");
    report.at_most("Applications against Jobs", seconds / jobs, "times", 1.5);
    report.at_most("the operator's CPU meanwhile", cores, "cores", 1.0);
    report.at_most("its peak memory, until all run and nothing is written", most, "MiB", 100.0);
}

/// Seconds from the first create until the last pod has been seen.
async fn until_pods(world: &World, pods: &str, count: usize, create: impl AsyncFn(String)) -> f64 {
    let start = Instant::now();
    stream::iter(0..count).for_each_concurrent(16, |number| create(format!("job-{number}"))).await;
    for seen in 1..=count {
        if world.births(pods).len() < seen {
            world.until("there is one more pod", || world.births(pods).len() >= seen).await;
        }
    }
    (world.births(pods)[count - 1].1 - start).as_secs_f64()
}
