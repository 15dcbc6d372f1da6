//! What is counted, beside the pods' own times.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tidepool_e2e::{LocalOperator, http, wait};

use crate::Team;

/// A round counts the whole seconds that have passed, and the next round sends them to the archive.
const REPORTING_DELAY: Duration = Duration::from_secs(3);

/// The last that was seen of each pod, by UID.
pub struct Lives(Arc<Mutex<BTreeMap<Option<String>, Pod>>>);

impl Lives {
    pub fn watch(client: Client) -> Self {
        let lives = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let (pods, seen) =
            (watcher(Api::<Pod>::all(client), Default::default()).default_backoff(), lives.clone());
        tokio::spawn(pods.touched_objects().for_each(move |pod| {
            seen.lock().unwrap().extend(pod.map(|pod| (pod.uid(), pod)));
            async {}
        }));
        Self(lives)
    }

    /// From each one's start to its container's end, or to the last moment that can have been reported.
    fn seconds(&self, team: &Team, role: &str) -> Result<f64> {
        let life = |pod: &Pod| {
            let status = serde_json::to_value(&pod.status)?;
            let mut containers = status["containerStatuses"].as_array().into_iter().flatten();
            let spark = containers.find(|it| it["name"] == "spark").context("no container")?;
            let time = |time: &Value| time.as_str()?.parse::<Timestamp>().ok();
            let end = time(&spark["state"]["terminated"]["finishedAt"])
                .unwrap_or(Timestamp::now() - REPORTING_DELAY);
            Ok(end.duration_since(time(&status["startTime"]).context("no start")?).as_secs_f64())
        };
        let is_it = |pod: &&Pod| {
            pod.namespace().as_ref() == Some(&team.namespace.name)
                && pod.labels().get("tidepool.dev/role").is_some_and(|it| it == role)
        };
        self.0.lock().unwrap().values().filter(is_it).map(life).sum()
    }

    /// With what the agent's container requests.
    fn core_seconds(&self, team: &Team, role: &str) -> Result<f64> {
        let lives = self.0.lock().unwrap().clone();
        let pod =
            lives.values().find(|pod| pod.labels().get("tidepool.dev/role").is_some_and(|it| it == role));
        let spec = pod.and_then(|pod| pod.spec.as_ref()).context("no such pod")?;
        Ok(self.seconds(team, role)?
            * tidepool_scaling::allocator::PodRequirements::of(spec).requests()["cpu"] as f64
            / 1000.0)
    }
}

fn row<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = report["rows"].as_array().into_iter().flatten().find(|row| row["name"] == name);
    found.map_or(&Value::Null, |row| &row["coreSeconds"])
}

fn total(split: &Value) -> f64 {
    split.as_object().into_iter().flatten().filter_map(|(_, seconds)| seconds.as_f64()).sum()
}

/// `earlier` is the last that the first leader exported.
pub async fn agrees_with_the_pods(
    teams: [&Team<'_>; 2],
    lives: &Lives,
    earlier: &str,
    leader: &LocalOperator,
) -> Result<()> {
    let table = wait::value("usage to agree with the pods", 30, async || {
        let (mut table, mut agrees) = (String::new(), true);
        for team in teams {
            let (report, metrics) =
                (team.json("usage --by role").await?, earlier.to_owned() + &leader.metrics().await?);
            for role in ["worker", "driver", "master"] {
                let words = [
                    "tidepool_usage_core_seconds_total{",
                    &format!("queue=\"{}\"", team.name),
                    &format!("role=\"{role}\""),
                ];
                let series = metrics.lines().filter(|line| words.iter().all(|word| line.contains(word)));
                let counted: f64 =
                    series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum();
                let expected = lives.core_seconds(team, role)?;
                let ratios = [total(row(&report, role)) / expected, counted / expected];
                table += &format!(
                    "{} {role}: {expected:.1} core-seconds; the archive and the counters {ratios:.3?}\n",
                    team.name
                );
                agrees &= ratios.iter().all(|ratio| (ratio - 1.0).abs() <= 0.02);
            }
        }
        ensure!(agrees, "\n{table}");
        Ok(Some(table))
    });
    println!("{}", table.await?);
    Ok(())
}

pub async fn is_split_and_replayed(ours: &Team<'_>, theirs: &Team<'_>, lives: &Lives) -> Result<()> {
    println!("{}", ours.namespace.tidepool("usage -A --by application").await?);
    let report = ours.json("usage --by role").await?;
    let [held, idle, unknown] =
        ["held", "idle", "unknown"].map(|it| row(&report, "worker")[it].as_f64().unwrap_or(0.0));
    ensure!(held > idle && idle > 0.0 && unknown > 0.0, "{report}");
    ensure!(
        report["gaps"][0]["unobservedSeconds"].as_u64() >= Some(10),
        "the time without a leader is not shown: {report}"
    );
    let all = held + total(row(&report, "driver"));
    for (by, name) in [("user", "ada"), ("application", "alpha"), ("project", "apollo")] {
        let report = ours.json(&format!("usage --by {by}")).await?;
        ensure!((total(row(&report, name)) - all).abs() < 0.01, "{name} should have {all}: {report}");
    }
    let csv = ours.namespace.tidepool("usage -A --by user -o csv").await?;
    ensure!(csv.contains("\n'=grace,") && csv.contains("\nada,"), "{csv}");
    ensure!(csv.contains("\n(not kept in "), "the week before the Clusters were made is not shown: {csv}");
    for (range, words) in
        [("--since 1h --until 2h", "reversed"), ("--since 30d --until 20d", "nothing is kept from before")]
    {
        let error =
            ours.namespace.tidepool(&format!("usage {range}")).await.err().context("it did not fail")?;
        ensure!(error.to_string().contains(words), "{error}");
    }
    let ui = format!("{}:80", theirs.namespace.service_ip("omega-ui").await?);
    let bearer = format!("Bearer {}", theirs.namespace.secret("omega-client").await?["token"]);
    let page = http::get_with(&ui, "/proxy/archive/?by=user", ("authorization", &bearer)).await?;
    ensure!(page.contains("<td>=grace<td>0.0") && page.contains("not observed"), "{page}");

    println!("{}", theirs.namespace.tidepool("simulate omega --max 1,2,4 --window 3s,1m").await?);
    for team in [ours, theirs] {
        let choices = team.json(&format!("simulate {} --max 1,4", team.name)).await?;
        let choices = choices.as_array().context("no list")?;
        let current =
            choices.iter().find(|it| it["current"] == true).context("the present settings are missing")?;
        let (replayed, real) =
            (current["workerSeconds"].as_f64().unwrap_or(0.0), lives.seconds(team, "worker")?);
        println!("{}: {replayed} worker-seconds in the replay, and {real} in its pods", team.name);
        ensure!((replayed / real - 1.0).abs() <= 0.25, "the replay is off by more than 25%");
        for choice in choices {
            let patch = choice["patch"].to_string();
            team.namespace
                .kubectl(&["patch", "tpc", team.name, "--dry-run=server", "--type=json", "-p", &patch])
                .await?;
        }
    }
    Ok(())
}
