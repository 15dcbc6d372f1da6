//! A fleet that grows from a tenth of its size to the whole, and is measured at rest and under new demand.

use std::ops::Range;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::Resource;
use kube::api::{ObjectMeta, PostParams};
use tidepool_e2e::Daemon;
use tidepool_e2e::simulated::model::App;
use tidepool_e2e::simulated::{Operator, World};

use crate::measure::{Report, cpu_seconds, percentile, quiet, rss_mib, writes};
use crate::{create_cluster, spec, world};

const WORKERS: usize = 10;
const REST: Duration = Duration::from_secs(20);
const DEMANDS: usize = 100;

struct Cost {
    rss_mib: f64,
    cores: f64,
    start_up_cpu: f64,
}

fn name(n: usize) -> String {
    format!("c{n:04}")
}

pub async fn run(clusters: usize, report: &mut Report) {
    let world = world("fleet", clusters.div_ceil(8)).await;
    // Its bookkeeping would double the API server's load, which on a small machine is the bottleneck.
    let accounts = world.api::<ServiceAccount>();
    world.eventually("pods can be made", async || accounts.get("default").await.is_ok()).await;
    Daemon::ControllerManager.stop().await.expect("the sandbox's controller manager stops");
    let operator = world.operator_for_all(&[]).await;
    let tenth = grow(&world, &operator, 0..clusters / 10, report).await;
    let whole = grow(&world, &operator, clusters / 10..clusters, report).await;
    // In line means ten times as much. The fifth on top is for the noise of measuring a small CPU time.
    report.at_most("RSS of the whole over that of a tenth", whole.rss_mib / tenth.rss_mib, "times", 12.0);
    report.at_most("CPU at rest, likewise", whole.cores / tenth.cores, "times", 12.0);
    report.at_most(
        "CPU to bring one cluster up, later over earlier",
        whole.start_up_cpu / tenth.start_up_cpu,
        "times",
        2.0,
    );
    demand(&world, clusters, report).await;
}

async fn grow(world: &World, operator: &Operator, new: Range<usize>, report: &mut Report) -> Cost {
    let (start, cpu) = (Instant::now(), cpu_seconds(operator));
    let bring_up = async |n| {
        create_cluster(world, &name(n), spec(WORKERS, 2 * WORKERS)).await;
        start_master(world, &name(n)).await;
        world.until_workers(&name(n), WORKERS).await;
        if n % 100 == 99 {
            eprintln!("{} clusters are up after {:.0?}", n + 1, start.elapsed());
        }
        // Every cluster has an application, whose page the operator has to read as well.
        world.spark(&name(n), |spark| spark.submit(App::capped(WORKERS as u32 / 2, 2)));
    };
    stream::iter(new.clone()).for_each_concurrent(25, bring_up).await;
    quiet(&world.client).await;
    let (seconds, spent) = (start.elapsed().as_secs_f64(), cpu_seconds(operator) - cpu);
    println!("{} clusters, {} workers", new.end, new.end * WORKERS);
    report.figure(&format!("  bringing {} clusters up", new.len()), seconds, "s");

    let polls = || (0..new.end).map(|n| world.polls(&name(n))).sum::<u64>();
    let written = writes(&world.client).await;
    let (start, cpu, polled) = (Instant::now(), cpu_seconds(operator), polls());
    tokio::time::sleep(REST).await;
    let rest = start.elapsed().as_secs_f64();
    let (cores, looks) = ((cpu_seconds(operator) - cpu) / rest, (polls() - polled) as f64 / rest);
    // Looking at the clusters that were already there is not part of bringing the new ones up.
    let resting = cores * seconds * (new.start + new.end) as f64 / 2.0 / new.end as f64;
    let cost = Cost { rss_mib: rss_mib(operator), cores, start_up_cpu: (spent - resting) / new.len() as f64 };
    report.figure("  the operator's CPU for each, beyond that at rest", cost.start_up_cpu * 1000.0, "ms");
    report.figure("  looks at each master, each second", looks / new.end as f64, "");
    report.at_most("  RSS", cost.rss_mib, "MiB", 150.0);
    report.at_most("  CPU at rest", cost.cores, "cores", 0.25);
    report.at_most("  writes at rest, other than to leases", writes(&world.client).await - written, "", 0.0);
    cost
}

/// Does the StatefulSet controller's work for one cluster.
async fn start_master(world: &World, cluster: &str) {
    world.until("the operator has been there", || !world.status(cluster).is_null()).await;
    let set = world.api::<StatefulSet>().get(&format!("{cluster}-master")).await.expect("the StatefulSet");
    let owner_references = set.controller_owner_ref(&()).map(|owner| vec![owner]);
    let template = set.spec.expect("it has a spec").template;
    let name = Some(format!("{cluster}-master-0"));
    let metadata = ObjectMeta { name, owner_references, ..template.metadata.unwrap_or_default() };
    let pod = Pod { metadata, spec: template.spec, status: None };
    world.api::<Pod>().create(&PostParams::default(), &pod).await.expect("the master's pod");
}

/// Five clusters a second are each asked for one worker more than they have.
async fn demand(world: &World, clusters: usize, report: &mut Report) {
    let mut asked = Vec::new();
    for n in (0..clusters).step_by(clusters.div_ceil(DEMANDS)) {
        asked.push((name(n), Instant::now()));
        world.spark(&name(n), |spark| spark.submit(App::capped(WORKERS as u32 / 2 + 1, 2)));
        tokio::time::sleep(Duration::from_millis(fastrand::u64(100..300))).await;
    }
    let mut seconds = Vec::new();
    for (name, shown) in asked {
        world.until("the pod exists", || world.births(&name).len() > WORKERS).await;
        seconds.push((world.births(&name)[WORKERS].1 - shown).as_secs_f64());
    }
    report.figure(
        &format!("From new demand to its pod, median of {}", seconds.len()),
        percentile(&mut seconds, 0.5),
        "s",
    );
    report.at_most("  99th percentile", percentile(&mut seconds, 0.99), "s", 2.0);
}
