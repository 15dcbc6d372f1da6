//! The operator's memory, CPU and speed on a real API server and etcd, with simulated kubelets and masters.
//!
//! `make bench-scale` runs every part, or with `SCALE_PARTS=…` some. `docs/benchmarks.md` has the method.

mod fleet;
mod jobs;
mod measure;
mod small;

use std::process::ExitCode;

use measure::Report;
use serde_json::{Value, json};
use tidepool_e2e::Daemon;
use tidepool_e2e::simulated::{SELF_SCHEDULED, World};

/// The default period and window. The simulated kubelet binds the pods: the scheduler is not on trial.
fn spec(min: usize, max: usize) -> Value {
    let template = json!({"spec": {"schedulerName": SELF_SCHEDULED}});
    json!({
        "autoscaler": {"period": "1s", "window": "30s"},
        "master": {"podTemplate": template},
        "workerGroups": [{"min": min, "max": max, "podTemplate": template}],
    })
}

async fn create_cluster(world: &World, name: &str, spec: Value) {
    world.use_real_size(name);
    world.apply(name, spec).await;
}

async fn world(name: &str, nodes: usize) -> World {
    let world = World::without_nodes(name).await;
    Daemon::Scheduler.stop().await.expect("the sandbox's scheduler stops");
    for node in 0..nodes {
        world.add_node(&node.to_string(), json!({"cpu": "256", "memory": "1024Gi", "pods": "250"})).await;
    }
    world
}

#[tokio::main]
async fn main() -> ExitCode {
    measure::allow_many_sockets();
    let mut report = Report::default();
    // Each part wants an API server with nothing else in it, so one run is one part.
    let arguments: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let size = |default| arguments.get(1).map_or(default, |size| size.parse().expect("a number"));
    match arguments.first().map(String::as_str) {
        Some("small") => small::footprint(&mut report).await,
        Some("burst") => small::burst(&mut report).await,
        Some("churn") => small::churn(size(1000), &mut report).await,
        Some("fleet") => fleet::run(size(1000), &mut report).await,
        Some("jobs") => jobs::run(size(1000), &mut report).await,
        _ => {
            eprintln!("name one part: small, burst, churn [ROUNDS], jobs [COUNT] or fleet [CLUSTERS]");
            return ExitCode::FAILURE;
        }
    }
    report.verdict()
}
