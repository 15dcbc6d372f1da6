//! The table's command lines through Tidepool.

use std::process::Output;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tidepool_e2e::command::cluster_tool;
use tidepool_e2e::{Chart, Namespace, example, paths, wait};
use tidepool_testkit::merged;

use crate::cases::{self, Case, Facts};
use crate::submitter::{self, FAILED, Submitter};
use crate::{flags, verbs};

pub const CLUSTER: &str = "etl";

pub struct Rig<'a> {
    pub namespace: &'a Namespace,
    pub submitter: Submitter,
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn main_path_a_few_jobs_see_what_they_would_in_sparks_own_mode_and_can_be_listed_and_rerun()
-> Result<()> {
    with_rig(async |rig| {
        flags::each_is_taken_or_refused_with_advice(rig).await?;
        rig.compare(|case| case.main).await?;
        verbs::follow_a_job(rig).await
    })
    .await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn every_job_sees_what_it_would_in_sparks_own_mode() -> Result<()> {
    with_rig(async |rig| rig.compare(|_| true).await).await
}

#[tokio::test]
#[ignore = "needs the sandbox"]
async fn every_file_that_the_driver_cannot_have_is_named() -> Result<()> {
    with_rig(async |rig| {
        for (options, words) in [
            ("--jars 'local:///opt/app/libs/*.war'", "no file matches /opt/app/libs/*.war"),
            ("--files local:///opt/app/data", "/opt/app/data is a folder"),
            ("--files $WEB/none.txt", "cannot fetch none.txt"),
            ("--files 'local:///opt/app/data/*.txt,conf/app.conf#a.txt'", "would both be a.txt"),
        ] {
            let ended = rig.shell(&format!("{} {options} show.py", rig.submit())).await?;
            let said = String::from_utf8(ended.stderr)?;
            let outcome = said.lines().last().unwrap_or_default();
            ensure!(!ended.status.success() && outcome.contains(words), "{options}: {said}");
        }
        let options = "--py-files local:///opt/app/mods --archives 'my data.zip#data'";
        std::fs::copy(rig.namespace.volume()?.join("data.zip"), rig.namespace.volume()?.join("my data.zip"))?;
        let printed =
            String::from_utf8(rig.shell(&format!("{} {options} show.py", rig.submit())).await?.stdout)?;
        ensure!(
            printed.contains("driver module double") && printed.contains("executor file data/"),
            "{printed}"
        );
        Ok(())
    })
    .await
}

#[test]
fn every_case_has_sparks_answer_and_every_difference_its_reason_in_the_manual() -> Result<()> {
    let (answers, manual) = (cases::answers()?, std::fs::read_to_string(paths::repo("docs/migrating.md"))?);
    for case in cases::all()? {
        let name = &case.name;
        let answer = case.answer(&answers).with_context(|| format!("{name}: run `make commands-answers`"))?;
        ensure!(
            case.less.is_subset(&answer.seen) && case.more.is_disjoint(&answer.seen),
            "{name} does not differ so"
        );
        ensure!(
            case.differs.is_none() == (case.more.is_empty() && case.less.is_empty()),
            "{name} needs a reason"
        );
        ensure!(
            case.differs.is_none_or(|reason| manual.contains(&reason)),
            "the manual lacks the reason of {name}"
        );
    }
    Ok(())
}

/// The Cluster's template gives every pod the files that stand for the image's.
async fn with_rig(test: impl AsyncFnOnce(&Rig) -> Result<()>) -> Result<()> {
    Chart::install(json!({})).await?;
    Namespace::scope("commands", async |namespace| {
        let submitter = Submitter::start(namespace).await?;
        let env = submitter.variables().map(|(name, value)| json!({"name": name, "value": value}));
        let container =
            json!({"name": "spark", "env": env, "volumeMounts": [{"name": "app", "mountPath": "/opt/app"}]});
        let volume = json!({"name": "app", "hostPath": {"path": submitter.here}});
        let collector =
            json!({"name": "spark", "env": [{"name": "JAVA_TOOL_OPTIONS", "value": "-XX:+UseG1GC"}]});
        let spec = json!({
            "podTemplate": {"spec": {"containers": [container], "volumes": [volume]}},
            "master": {"podTemplate": {"spec": {"containers": [collector]}}},
            "autoscaler": {"window": "10m"},
        });
        namespace
            .apply(merged(example::small_cluster("history/cluster.yaml")?, json!({"spec": spec})))
            .await?;
        namespace.cluster_is(CLUSTER, "Ready").await?;
        test(&Rig { namespace, submitter }).await
    })
    .await
}

impl Rig<'_> {
    /// `tidepool submit` with the options that name the Cluster.
    pub fn submit(&self) -> String {
        let (tidepool, namespace) = (paths::tidepool(), &self.namespace.name);
        format!(
            "'{}' submit --master tidepool://{namespace}/{CLUSTER} --conf spark.kubernetes.driver.request.cores=100m",
            tidepool.display()
        )
    }

    /// Runs a line of shell among the submitter's files.
    pub async fn shell(&self, command: &str) -> Result<Output> {
        let script = self.submitter.script(&self.submitter.here, command);
        Ok(cluster_tool("bash")?.args(["-c", &script]).kill_on_drop(true).output().await?)
    }

    async fn compare(&self, is_chosen: impl Fn(&Case) -> bool) -> Result<()> {
        let answers = cases::answers()?;
        let mut wrong = Vec::new();
        for case in cases::all()?.into_iter().filter(is_chosen) {
            let sparks = &case.answer(&answers).context("run `make commands-answers`")?.seen;
            let seen = self.run(&case).await?;
            let (more, less) = (&seen - sparks, sparks - &seen);
            if (&more, &less) == (&case.more, &case.less) {
                self.namespace.note(&format!("{} is as expected", case.name));
            } else {
                self.namespace
                    .note(&format!("{} differs from Spark: more {more:?}, less {less:?}", case.name));
                wrong.push(case.name);
            }
        }
        ensure!(wrong.is_empty(), "these differ from Spark in another way than the table says: {wrong:?}");
        Ok(())
    }

    async fn run(&self, case: &Case) -> Result<Facts> {
        let submitted = self.shell(&case.command(&format!("{} --detach", self.submit()))).await?;
        if !submitted.status.success() {
            eprint!("{}", String::from_utf8_lossy(&submitted.stderr));
            return Ok([FAILED.into()].into());
        }
        let name = String::from_utf8(submitted.stdout)?.trim().to_owned();
        let driver = wait::value("its driver", 60, async || {
            let status = self.namespace.application(&name).await?["status"].take();
            Ok(Some(status["driverPod"].as_str().with_context(|| status.to_string())?.to_owned()))
        })
        .await?;
        let facts = submitter::facts(self.namespace, &driver).await?;
        self.namespace.kubectl(&["delete", "tpa", &name]).await?;
        Ok(facts)
    }
}
