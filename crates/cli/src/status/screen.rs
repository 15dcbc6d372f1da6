//! A report as text. One Cluster is explained in full; several get a line each.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use textwrap::{Options, WordSplitter};
use tidepool_api::status::{is_remarkable, notable};
use tidepool_common::table;
use tidepool_common::text::printable;

use super::queues::QueueEntry;
use super::report::{ApplicationEntry, ClusterEntry, Report};
use crate::application;

/// Sentences are wrapped to this many characters.
const WIDTH: usize = 96;
const MOST_APPLICATIONS: usize = 20;
const UNATTENDED: &str = "No operator is running for this namespace, so nothing grows or shrinks, and all of \
    this may be out of date. Look at the operator's pod and its log, and at the chart's watchNamespaces.";

pub fn render(report: &Report, place: &str, now: Timestamp) -> String {
    let mut sections = match &report.clusters[..] {
        [] => vec![format!("There are no Clusters in {place}.\n")],
        [cluster] => vec![
            summary(cluster),
            titled("Waiting", &waiting(cluster, remarkable(cluster), now)),
            titled("Who holds the cores", &holders(cluster)),
            titled("Stages", &stages(cluster, now)),
            titled("Workers", &workers(cluster, now)),
        ],
        clusters => {
            let title = |cluster: &ClusterEntry| format!("Waiting in {}/{}", cluster.namespace, cluster.name);
            let waits = clusters.iter().map(|cluster| titled(&title(cluster), &waiting(cluster, [], now)));
            std::iter::once(overview(clusters)).chain(waits).collect()
        }
    };
    sections.insert(0, applications(&report.applications));
    sections.push(titled("Agents", &dead_agents(&report.clusters)));
    sections.push(titled("Queues", &queues(&report.queues)));
    sections.push(report.notes.iter().map(|note| format!("{note}\n")).collect());
    if report.clusters.len() > 1 {
        sections.push("To see a Cluster's workers and who holds them, name it.\n".to_owned());
    }
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// One in full, or a line for each of the first.
fn applications(all: &[ApplicationEntry]) -> String {
    if let [ApplicationEntry { namespace, name, cluster, status }] = all {
        let time = |time: &Option<Time>| time.as_ref().map(|time| time.0.to_string()).unwrap_or_default();
        let facts = [
            ("Cluster", cluster.clone()),
            ("Driver", status.driver_pod.clone()),
            ("Spark's ID", status.app_id.clone()),
            ("Started", time(&status.start_time)),
            ("Next run", time(&status.next_schedule_time)),
        ];
        let facts = facts.iter().filter(|(_, fact)| !fact.is_empty());
        let facts: String =
            facts.map(|(title, fact)| format!("{title:12}{}\n", printable(fact, 253))).collect();
        return titled(
            &format!("Application {namespace}/{name}"),
            &(wrapped(&application::summary(status)) + &facts),
        );
    }
    let rows =
        all.iter().take(MOST_APPLICATIONS).map(|ApplicationEntry { namespace, name, cluster, status }| {
            [
                namespace.clone(),
                name.clone(),
                cluster.clone(),
                status.phase.to_string(),
                status.reason.clone(),
            ]
        });
    let more = all.len().checked_sub(MOST_APPLICATIONS + 1).map(|more| format!("and {} more\n", more + 1));
    titled(
        "Applications",
        &(table(["NAMESPACE", "NAME", "CLUSTER", "PHASE", "REASON"], rows, 0..0) + &more.unwrap_or_default()),
    )
}

fn overview(clusters: &[ClusterEntry]) -> String {
    let header =
        ["NAMESPACE", "NAME", "QUEUE", "NEED", "WANTED", "SLOTS", "READY", "BUSY", "WAITING", "STATE"];
    let rows = clusters.iter().map(|cluster| {
        let counts = cluster.counts;
        let reasons: Vec<_> = remarkable(cluster).map(|condition| condition.reason.as_str()).collect();
        [
            cluster.namespace.clone(),
            cluster.name.clone(),
            cluster.queue.clone(),
            counts.need.to_string(),
            counts.wanted.to_string(),
            counts.slots.to_string(),
            counts.ready.to_string(),
            counts.busy.to_string(),
            cluster.waiting.len().to_string(),
            match reasons[..] {
                _ if cluster.attended == Some(false) => "no operator is running for it".to_owned(),
                _ if !cluster.current => "not yet seen by the operator".to_owned(),
                [] => "Ready".to_owned(),
                _ => reasons.join(", "),
            },
        ]
    });
    table(header, rows, 3..9)
}

fn remarkable(cluster: &ClusterEntry) -> impl Iterator<Item = &Condition> {
    cluster.conditions.iter().filter(|condition| is_remarkable(condition))
}

fn summary(cluster: &ClusterEntry) -> String {
    let ClusterEntry { namespace, name, queue, policy, max, counts, .. } = cluster;
    let mut text =
        format!("Cluster {namespace}/{name}: {policy:?} policy, queue {}\n", printable(queue, 253));
    if !cluster.master_url.is_empty() {
        text += &format!("  Master  {}\n", printable(&cluster.master_url, 300));
    }
    text +=
        &format!("  Need    {:<4} workers in use, plus those that waiting work would fill\n", counts.need);
    text += &format!("  Wanted  {:<4} by the autoscaler, of at most {max}\n", counts.wanted);
    text += &format!(
        "  Slots   {:<4} granted: {} ready, {} of them busy",
        counts.slots, counts.ready, counts.busy
    );
    for (count, what) in [(counts.draining, "draining"), (counts.outdated, "outdated")] {
        if count > 0 {
            text += &format!("; {count} {what}");
        }
    }
    text += "\n";
    if cluster.attended == Some(false) {
        text += &indented(&wrapped(UNATTENDED), 2);
    } else if !cluster.current {
        text += "  The operator has not seen the present spec. If this lasts, check that it is running.\n";
    }
    for (title, message) in notable(&cluster.conditions) {
        text += &format!("  {title}\n{}", indented(&wrapped(message), 4));
    }
    text
}

/// Many wait for one reason, so a sentence is left out if it is already on the screen.
fn waiting<'a>(
    cluster: &'a ClusterEntry,
    shown: impl IntoIterator<Item = &'a Condition>,
    now: Timestamp,
) -> String {
    let mut said: BTreeSet<_> = shown.into_iter().map(|condition| &condition.message).collect();
    let entries = cluster.waiting.iter().map(|waiting| {
        let user = if waiting.user.is_empty() { String::new() } else { format!(" of {}", waiting.user) };
        let heading =
            format!("{}{user}, for {}: {}", waiting.app_id, age(waiting.since.0, now), waiting.reason);
        let sentence = if said.insert(&waiting.message) { &waiting.message } else { "" };
        format!("{}\n{}", printable(&heading, 300), indented(&wrapped(sentence), 2))
    });
    entries.collect()
}

fn holders(cluster: &ClusterEntry) -> String {
    let rows = (cluster.applications.iter()).map(|holder| {
        [holder.app_id.clone(), holder.cores.to_string(), holder.user.clone(), holder.name.clone()]
    });
    table(["APPLICATION", "CORES", "USER", "NAME"], rows, 1..2)
}

fn stages(cluster: &ClusterEntry, now: Timestamp) -> String {
    let rows = cluster.stages.iter().map(|stage| {
        let waiting = stage.tasks.saturating_sub(stage.done).saturating_sub(stage.running);
        let [id, running, waiting] = [stage.id, stage.running, waiting].map(|number| number.to_string());
        [
            stage.app_id.clone(),
            id,
            format!("{}/{}", stage.done, stage.tasks),
            running,
            waiting,
            stage.name.clone(),
        ]
    });
    let stragglers =
        cluster.stages.iter().filter_map(|stage| stage.explain(|since| format!("for {}", age(since.0, now))));
    table(["APPLICATION", "STAGE", "DONE", "RUNNING", "WAITING", "NAME"], rows, 1..5)
        + &stragglers.map(|message| wrapped(&format!("Straggler: {message}"))).collect::<String>()
}

fn workers(cluster: &ClusterEntry, now: Timestamp) -> String {
    let rows = cluster.workers.iter().map(|worker| {
        [
            worker.name.clone(),
            worker.node.clone().unwrap_or_else(|| "-".to_owned()),
            worker.created.map(|created| age(created, now)).unwrap_or_default(),
            worker.state.to_owned(),
            worker.why.clone(),
        ]
    });
    table(["POD", "NODE", "AGE", "STATE", "WHY IT STAYS"], rows, 2..3)
}

fn dead_agents(clusters: &[ClusterEntry]) -> String {
    let mut text = String::new();
    for agent in clusters.iter().flat_map(|cluster| &cluster.dead_agents) {
        text += &wrapped(&format!("The agent of {} has ended ({}).", agent.pod, agent.why));
    }
    if !text.is_empty() {
        text += &wrapped(
            "Spark goes on in such a pod, but it has no JVM metrics, and its output no longer reaches the archive. \
             `kubectl logs POD -c agent` may say why. To replace a worker, annotate it with tidepool.dev/drain.",
        );
    }
    text
}

fn queues(queues: &[QueueEntry]) -> String {
    let mut rows = Vec::new();
    let mut problems = String::new();
    for queue in queues {
        let indent = "  ".repeat(queue.depth.min(20));
        let workers =
            |amounts: &BTreeMap<String, String>| amounts.get("pods").map_or("-", |count| count).to_owned();
        // Memory and ephemeral storage would crowd out what the queue is actually bound by.
        let binds =
            |resource: &str| queue.guarantee.contains_key(resource) || queue.limit.contains_key(resource);
        let is_free = queue.guarantee.is_empty() && queue.limit.is_empty();
        rows.push([
            format!("{indent}{}", queue.name),
            workers(&queue.used),
            workers(&queue.wanted),
            queue.weight.to_string(),
            amounts(&queue.used, |resource| binds(resource) || (resource == "cpu" && is_free)),
            amounts(&queue.guarantee, |_| true),
            amounts(&queue.limit, |_| true),
        ]);
        for member in queue.clusters.iter().filter(|member| member.slots > 0 || member.wanted > 0) {
            let name = format!("{indent}  cluster {}/{}", member.namespace, member.name);
            let blank = String::new;
            rows.push([
                name,
                member.slots.to_string(),
                member.wanted.to_string(),
                blank(),
                blank(),
                blank(),
                blank(),
            ]);
        }
        problems.extend(queue.problems.iter().map(|problem| wrapped(&format!("{}: {problem}", queue.name))));
    }
    table(["QUEUE", "WORKERS", "WANTED", "WEIGHT", "USED", "GUARANTEE", "LIMIT"], rows, 1..4) + &problems
}

fn amounts(amounts: &BTreeMap<String, String>, shown: impl Fn(&str) -> bool) -> String {
    let shown = amounts.iter().filter(|(resource, _)| shown(resource));
    let parts: Vec<_> = shown.map(|(resource, amount)| format!("{resource}={amount}")).collect();
    if parts.is_empty() { "-".to_owned() } else { parts.join(",") }
}

fn titled(title: &str, body: &str) -> String {
    if body.is_empty() { String::new() } else { format!("{title}\n{}", indented(body, 2)) }
}

fn indented(text: &str, spaces: usize) -> String {
    text.lines().map(|line| format!("{:spaces$}{line}\n", "")).collect()
}

fn wrapped(sentence: &str) -> String {
    let text = printable(sentence, 2000);
    // A name or a command stays in one piece, so that it can be copied.
    let options = Options::new(WIDTH).break_words(false).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(&text, options)
        .iter()
        .filter(|line| !line.is_empty())
        .map(|line| format!("{line}\n"))
        .collect()
}

fn age(since: Timestamp, now: Timestamp) -> String {
    tidepool_common::units::age(now.duration_since(since).as_secs_f64())
}
