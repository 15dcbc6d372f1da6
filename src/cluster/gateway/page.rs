//! What the UI's first page says.

use std::collections::BTreeMap;

use tidepool_api::status::{ClusterStatus, WorkerCounts, notable};
use tidepool_wire::exchange::{Row, Section};

use crate::cluster::drivers::Answer;
use crate::cluster::state::ClusterState;

/// It is sent every period.
const MOST_ROWS: usize = 100;

fn section<const N: usize>(
    title: &str,
    header: [&str; N],
    mut rows: impl Iterator<Item = (Option<String>, [String; N])>,
) -> Section {
    let row = |(link, cells): (_, [_; N])| Row { link, cells: cells.into() };
    let mut shown: Vec<_> = rows.by_ref().take(MOST_ROWS).map(row).collect();
    shown.extend(
        rows.count()
            .checked_sub(1)
            .map(|more| Row { cells: vec![format!("and {} more", more + 1)], link: None }),
    );
    Section {
        title: title.into(),
        header: header.map(String::from).into_iter().filter(|title| !title.is_empty()).collect(),
        rows: shown,
    }
}

/// `answers` are those for its Applications.
pub fn sections(
    state: &ClusterState,
    status: &ClusterStatus,
    answers: &BTreeMap<&str, Answer>,
) -> Vec<Section> {
    let (cluster, WorkerCounts { need, wanted, slots, ready, busy, .. }) = (state.cluster(), status.workers);
    let max = cluster.groups.iter().fold(0u32, |sum, group| sum.saturating_add(group.max));
    let workers = format!(
        "{ready} ready, {busy} of them busy. {need} needed, {wanted} wanted of at most {max}, {slots} granted"
    );
    let mut facts = vec![
        (Some("master".into()), ["Master".into(), status.master_url.clone()]),
        (None, ["Queue".into(), cluster.queue.clone()]),
        (None, ["Workers".into(), workers]),
    ];
    facts.extend(notable(&status.conditions).map(|(title, message)| (None, [title, message.into()])));

    let applications = state.snapshot().into_iter().flat_map(|snapshot| &snapshot.master.applications);
    let applications = applications.map(|application| {
        let waits = status.waiting.iter().find(|waiting| waiting.app_id == application.id);
        let waits =
            waits.map(|waiting| format!("{}: {}", waiting.reason, waiting.message)).unwrap_or_default();
        (
            Some(application.id.clone()),
            [
                application.id.clone(),
                application.name.clone(),
                state.user(application),
                application.cores.to_string(),
                waits,
            ],
        )
    });
    let line = state.observed.claims.iter().filter_map(|(claim, _)| {
        let Answer::Wait(why) = answers.get(claim.pod.as_str())? else { return None };
        Some((
            None,
            [claim.application.as_ref()?.name.clone(), format!("{}: {}", why.reason.name(), why.message)],
        ))
    });
    let workers = state.workers.iter().map(|worker| {
        let pod = worker.pod;
        let doing = worker.state;
        let cells = [
            pod.name.clone(),
            pod.node.clone().unwrap_or_default(),
            doing.to_string(),
            doing.explain().into(),
        ];
        (worker.listed.map(|listed| listed.id.clone()), cells)
    });
    let mut sections = vec![
        section(&format!("Cluster {}/{}", cluster.namespace, cluster.name), ["", ""], facts.into_iter()),
        section("Applications", ["ID", "Name", "User", "Cores", "Waits for"], applications),
        section("Waiting for a driver", ["Name", "Why"], line),
        section("Workers", ["Pod", "Node", "State", "Why it stays"], workers),
    ];
    sections.retain(|section| !section.rows.is_empty());
    sections
}
