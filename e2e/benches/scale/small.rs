//! One team's installation: its footprint, a burst of demand, and Clusters that come and go.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::PostParams;
use kube::{Api, Resource};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tidepool_e2e::simulated::model::App;
use tidepool_e2e::simulated::{Operator, World};

use crate::measure::{Report, percentile, quiet, rss_mib};
use crate::{create_cluster, spec, world};

const UNRELATED: usize = 5000;

async fn create_many<K>(api: Api<K>, object: impl Fn(usize) -> Value)
where
    K: Resource + Clone + Serialize + DeserializeOwned + std::fmt::Debug,
{
    let create = async |n| {
        let object = serde_json::from_value(object(n)).expect("a valid object");
        api.create(&PostParams::default(), &object).await.expect("it is created");
    };
    stream::iter(0..UNRELATED).for_each_concurrent(8, create).await;
}

pub async fn footprint(report: &mut Report) {
    let world = world("small", 30).await;
    let operator = world.operator_for_all(&[]).await;
    let names: Vec<_> = (0..10).map(|n| format!("c{n}")).collect();
    for name in &names {
        create_cluster(&world, name, spec(14, 14)).await;
    }
    for name in &names {
        world.until_workers(name, 14).await;
        world.spark(name, |spark| spark.submit(App::capped(7, 2)));
    }
    quiet(&world.client).await;
    let alone = rss_mib(&operator);
    report.at_most("RSS with 10 clusters and 150 pods", alone, "MiB", 20.0);
    let operator = successor(&world, operator, &names[0]).await;
    let alone = rss_mib(&operator);
    report.at_most("RSS of an operator that starts among them", alone, "MiB", 20.0);

    let text = "x".repeat(1024);
    let maps = Api::<ConfigMap>::namespaced(world.client.clone(), "default");
    create_many(maps, |n| json!({"metadata": {"name": format!("other-{n}")}, "data": {"text": text}})).await;
    quiet(&world.client).await;
    let with_maps = rss_mib(&operator);
    report.at_most("  more after 5,000 unrelated ConfigMaps", with_maps - alone, "MiB", 0.25);

    // They are bound to the operator's nodes, so the allocator has to keep account of each.
    let pod = |n: usize| {
        let requests = json!({"cpu": format!("{}m", 10 + n % 50), "memory": "64Mi"});
        json!({
            "metadata": {"name": format!("other-{n}"), "labels": {"app": "other"}, "annotations": {"text": text}},
            "spec": {
                "nodeName": format!("{}-{}", world.namespace, n % 30),
                "containers": [{"name": "main", "image": "other:1", "resources": {"requests": requests}}],
            },
        })
    };
    create_many(Api::<Pod>::namespaced(world.client.clone(), "default"), pod).await;
    quiet(&world.client).await;
    let each = (rss_mib(&operator) - with_maps) * 1024.0 / UNRELATED as f64;
    report.at_most("  more for each of 5,000 unrelated pods", each, "KiB", 1.0);

    let operator = successor(&world, operator, &names[0]).await;
    let each = (rss_mib(&operator) - alone) * 1024.0 / UNRELATED as f64;
    report.at_most("  more for each, if it starts among them and lists them", each, "KiB", 1.0);
}

/// Stops the operator, and returns another once that has looked at `cluster` ten times.
async fn successor(world: &World, operator: Operator, cluster: &str) -> Operator {
    operator.signal(rustix::process::Signal::TERM);
    let successor = world.operator_for_all(&[]).await;
    let polls = world.polls(cluster);
    world.until("the successor is at work", || world.polls(cluster) > polls + 10).await;
    successor
}

pub async fn burst(report: &mut Report) {
    let world = world("burst", 4).await;
    let _operator = world.operator_for_all(&[]).await;
    let mut seconds = Vec::new();
    for round in 0..10 {
        let name = format!("c{round}");
        create_cluster(&world, &name, spec(0, 20)).await;
        world.until_workers(&name, 0).await;
        // The demand arrives at every tenth of the period in turn, the worst one included.
        let polls = world.polls(&name);
        while world.polls(&name) < polls + 2 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        tokio::time::sleep(Duration::from_millis(100 * round)).await;
        let shown = Instant::now();
        world.spark(&name, |spark| spark.submit(App::capped(20, 2)));
        world.until_workers(&name, 20).await;
        seconds.push((world.births(&name)[19].1 - shown).as_secs_f64());
    }
    report.figure("From a demand of 20 workers to 20 pods, median of 10", percentile(&mut seconds, 0.5), "s");
    report.at_most("  the slowest", percentile(&mut seconds, 1.0), "s", 1.5);
}

pub async fn churn(rounds: usize, report: &mut Report) {
    let world = world("churn", 2).await;
    let operator = world.operator_for_all(&[]).await;
    let round = async |n: usize| {
        // A new name each time, so that anything that is kept by name piles up.
        let name = format!("c{n}");
        create_cluster(&world, &name, spec(1, 1)).await;
        world.until_workers(&name, 1).await;
        world.delete(&name).await;
        world.until("it is gone", || world.cluster(&name).is_null() && world.pods(&name).is_empty()).await;
    };
    let mut rss = Vec::new();
    for fifth in 0..5 {
        stream::iter(rounds * fifth / 5..rounds * (fifth + 1) / 5).for_each_concurrent(20, &round).await;
        rss.push(rss_mib(&operator));
        report.figure(
            &format!("RSS after {} Clusters came and went", rounds * (fifth + 1) / 5),
            rss[fifth],
            "MiB",
        );
    }
    report.at_most("  growth after the first fifth", rss[4] - rss[0], "MiB", 1.0);
}
