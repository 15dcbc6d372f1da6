//! Two teams, each with a namespace, a queue and a cluster of real Spark.

mod recipes;
mod roles;
mod usage;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};
use tidepool_e2e::{Chart, LocalOperator, Namespace, TIDEPOOL_IMAGE, example, kubectl, wait};
use tidepool_testkit::merged;

/// Its last task straggles. It asks for more cores than its cluster may have, and its own name has a space.
const SKEWED: &str = "
import time
from pyspark.sql import SparkSession
spark = SparkSession.builder.appName('skewed load').config('spark.dynamicAllocation.enabled', False).config('spark.cores.max', 9).getOrCreate()
print(f'SUM {spark.sparkContext.range(4, numSlices=4).map(lambda n: time.sleep(180 * (n == 3)) or n).sum()}')
";
const EVEN: &str = "
import time
from pyspark import SparkContext
print(f'SUM {SparkContext().range(170, numSlices=170).map(lambda n: time.sleep(2) or n).sum()}')
";

/// Its queue, its cluster and its job all have its `name`.
struct Team<'a> {
    namespace: &'a Namespace,
    name: &'static str,
}

impl Team<'_> {
    async fn start(&self, max: u32, script: &str, spec: Value) -> Result<()> {
        let Self { namespace, name } = *self;
        let (metadata, limits) =
            (json!({"name": name}), json!({"namespaces": [namespace.name], "limit": {"pods": 9}}));
        let queue = json!({"apiVersion": "tidepool.dev/v1alpha1", "kind": "Queue", "metadata": metadata, "spec": limits});
        let mut cluster = example::small_cluster("history/cluster.yaml")?;
        cluster["spec"]["workerGroups"][0]["max"] = json!(max);
        namespace.provide_volume().await?;
        namespace
            .apply(example::list([
                queue,
                merged(cluster, json!({"metadata": metadata, "spec": {"queue": name}})),
            ]))
            .await?;
        namespace.cluster_is(name, "History").await?;
        namespace.submit_script(name, name, script, spec).await
    }

    async fn json(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.namespace.tidepool(&format!("{arguments} -o json")).await?)?)
    }

    /// Gives the Cluster these `podLabels`, and waits until the same pods have them.
    async fn labels_follow(&self, labels: Value, selector: &str) -> Result<()> {
        let uids = async |selector: &str| {
            anyhow::Ok(BTreeSet::from_iter(self.namespace.pods(selector).await?.iter().map(ResourceExt::uid)))
        };
        let before = uids("").await?;
        ensure!(before.len() == 4, "it should have a master, a gateway, a driver and a worker");
        self.namespace.edit_cluster(self.name, json!({"podLabels": labels})).await?;
        let selector = format!("tidepool.dev/queue={},{selector}", self.name);
        wait::until("the labels to follow", 60, async || Ok(uids(&selector).await? == before)).await
    }

    async fn its_straggler_is_named(&self) -> Result<()> {
        let status = self.namespace.application_has(self.name, "reason", "Straggler").await?;
        let screen = wait::value("its stage to be shown", 60, async || {
            Ok(Some(self.namespace.tidepool("status").await?)
                .filter(|it| it.contains("Straggler: task 3 of stage 0")))
        })
        .await?;
        println!("{screen}");
        let id = status["appId"].as_str().context("no ID")?;
        let has = |words: &[&str]| screen.lines().any(|line| words.iter().all(|word| line.contains(word)));
        ensure!(
            has(&[id, "3/4"]) && has(&[id, "ada", "skewed load"]) && !screen.contains("raise"),
            "{screen}"
        );
        Ok(())
    }
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn main_path_two_teams_see_their_own_work_and_usage_through_a_change_of_leader() -> Result<()> {
    Namespace::scope("one", async |one| {
        Namespace::scope("other", async |other| {
            let (ours, theirs) =
                (Team { namespace: one, name: "alpha" }, Team { namespace: other, name: "omega" });
            Chart::install(json!({"queueViewers": {"alpha": roles::subjects(one)}})).await?;
            // A local operator can be killed outright.
            kubectl(&[
                "--namespace",
                Chart::NAMESPACE,
                "delete",
                "deployment",
                "--all",
                "--cascade=foreground",
            ])
            .await?;
            let start = async || LocalOperator::start(&["--agent-image", TIDEPOOL_IMAGE]).await;
            let (first, lives) = (start().await?, usage::Lives::watch(one.client.clone()));
            let spec = json!({"user": "ada", "podLabels": {"project": "apollo"}});
            tokio::try_join!(ours.start(1, SKEWED, spec), theirs.start(2, EVEN, json!({"user": "=grace"})))?;
            for team in [&ours, &theirs] {
                wait::until("a stage to run", 180, async || {
                    Ok(team.json("status").await?["clusters"][0]["stages"][0]["done"].as_u64() > Some(0))
                })
                .await?;
            }
            ours.labels_follow(json!({"centre": "c1", "old": "x"}), "centre=c1,old=x").await?;
            ours.labels_follow(json!({"old": null}), "centre=c1,!old").await?;
            roles::each_verb_works_or_names_the_missing_right(&ours, &theirs).await?;

            let counted = first.metrics().await?;
            drop(first);
            let second = start().await?;
            one.note("the leader was killed");
            ours.its_straggler_is_named().await?;
            for Team { namespace, name } in [&ours, &theirs] {
                ensure!(namespace.ended_application(name).await?.1.contains("SUM "), "{name} failed");
                namespace.settled_workers(name, 0).await?;
            }
            usage::agrees_with_the_pods([&ours, &theirs], &lives, &counted, &second).await?;
            usage::is_split_and_replayed(&ours, &theirs, &lives).await?;
            roles::an_editor_submits_and_restarts(&ours).await
        })
        .await
    })
    .await
}
