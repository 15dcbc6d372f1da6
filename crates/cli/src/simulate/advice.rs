//! Pure: of several settings, those that no other beats on both cost and delay.

use serde::Serialize;
use serde_json::{Value, json};
use tidepool_common::table;
use tidepool_simulate::{Outcome, Policy, Setup};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Choice {
    settings: String,
    /// These are the present settings, which are shown even if another beats them.
    current: bool,
    beaten: bool,
    cost: f64,
    worker_seconds: u64,
    mean_delay_seconds: f64,
    p95_delay_seconds: u64,
    /// A JSON patch for the Cluster.
    patch: Vec<Value>,
}

fn settings(policy: Policy, setup: &Setup) -> [(&'static str, Value); 6] {
    [
        ("autoscaler/policy", json!(if policy == Policy::Step { "Step" } else { "Demand" })),
        ("autoscaler/window", json!(format!("{}s", setup.window.as_secs_f64()))),
        ("autoscaler/minFreeWorkers", json!(setup.min_free)),
        ("workerGroups/0/cores", json!(setup.worker_cores)),
        ("workerGroups/0/min", json!(setup.min)),
        ("workerGroups/0/max", json!(setup.max)),
    ]
}

/// The first of `tried` has the present settings. The cheapest comes first, and of equals only the smallest change.
pub fn choices(tried: &[(Setup, Outcome)]) -> Vec<Choice> {
    let now = settings(tried[0].1.policy, &tried[0].0);
    let choice = |(setup, outcome): &(Setup, Outcome)| {
        let changes: Vec<_> =
            settings(outcome.policy, setup).into_iter().filter(|setting| !now.contains(setting)).collect();
        let word =
            |(path, value): &(&str, Value)| format!("{}={value}", path.rsplit('/').next().unwrap_or(path));
        let step = |(path, value): &(&str, Value)| json!({"op": "add", "path": format!("/spec/{path}"), "value": value});
        Choice {
            settings: Vec::from_iter(changes.iter().map(word)).join(" ").replace('"', ""),
            current: changes.is_empty(),
            beaten: false,
            cost: outcome.cost,
            worker_seconds: outcome.worker_seconds,
            mean_delay_seconds: outcome.mean_delay,
            p95_delay_seconds: outcome.p95_delay,
            patch: changes.iter().map(step).collect(),
        }
    };
    let mut all: Vec<_> = tried.iter().map(choice).collect();
    all.sort_by(|a, b| {
        let by_figures =
            a.cost.total_cmp(&b.cost).then(a.mean_delay_seconds.total_cmp(&b.mean_delay_seconds));
        by_figures.then(a.patch.len().cmp(&b.patch.len()))
    });
    let mut quickest = f64::INFINITY;
    all.retain_mut(|choice| {
        choice.beaten = choice.mean_delay_seconds >= quickest;
        quickest = quickest.min(choice.mean_delay_seconds);
        choice.current || !choice.beaten
    });
    all
}

/// `target` is what names the Cluster to kubectl.
pub fn text(choices: &[Choice], tried: usize, target: &str) -> String {
    let row = |(it, number): (&Choice, u32)| {
        let settings = match (it.current, it.beaten) {
            (true, true) => "as they are, and beaten",
            (true, false) => "as they are",
            _ => &it.settings,
        };
        [
            number.to_string(),
            format!("{:.2}x", it.cost),
            format!("{:.2}", it.worker_seconds as f64 / 3600.0),
            format!("{:.1} s", it.mean_delay_seconds),
            format!("{} s", it.p95_delay_seconds),
            settings.into(),
        ]
    };
    let patch = |(it, number): (&Choice, u32)| {
        format!("{number}  kubectl patch tpc {target} --type json -p '{}'\n", json!(it.patch))
    };
    format!(
        "Of {tried} choices, no other beats these on both cost and delay:\n\n{}\n{}",
        table(
            ["", "COST", "WORKER HOURS", "MEAN DELAY", "P95 DELAY", "SETTINGS"],
            choices.iter().zip(1..).map(row),
            1..5
        ),
        choices.iter().zip(1..).filter(|(it, _)| !it.current).map(patch).collect::<String>(),
    )
}
