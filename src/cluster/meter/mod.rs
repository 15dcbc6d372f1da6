//! Pure: counts what each pod requests, from when its kubelet took it on until its container ended.
//!
//! A leader counts up to its last renewal of the lease, and its successor from there, so no second is counted twice.

mod holders;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tidepool_client::pods::{ContainerState, PodView, Role};
use tidepool_wire::exchange::Callers;
use tidepool_wire::usage::{self, Amounts, DemandSpan, SHEET_SECONDS, State, UsageInterval};

use self::holders::Attribution;
use super::demand::PendingApp;
use crate::spark::Snapshot;

/// A look vouches for no more than this, and two periods, before it.
const VOUCHED_SECONDS: i64 = 15;
/// Pods that are still there are counted this far back into a gap.
const LONGEST_GAP: i64 = 3600;
/// Kept for a gateway that is away.
const MOST_SHEETS: usize = 144;

/// What a round has seen.
#[derive(Clone, Copy)]
pub struct MeterInput<'a> {
    pub pods: &'a [Arc<PodView>],
    pub spark: Option<&'a Snapshot>,
    pub pending_apps: &'a [PendingApp],
    /// Those who share the Connect server's executors.
    pub callers: Option<&'a Callers>,
    /// For a pod that names none.
    pub queue: &'a str,
    pub period: Duration,
    /// When the Cluster was made.
    pub created: Timestamp,
    pub has_archive: bool,
}

/// By queue, role and state.
pub type Totals = BTreeMap<(String, &'static str, State), Amounts>;

/// Times are seconds since 1970.
#[derive(Default)]
pub struct Meter {
    /// What has been counted.
    counted: Option<Range<i64>>,
    /// By UID, with the part of its life that is yet to be counted.
    pods: BTreeMap<String, (Arc<PodView>, Range<i64>)>,
    /// By application, when its burst began.
    bursts: BTreeMap<String, i64>,
    sheets: VecDeque<UsageInterval>,
    pub totals: Totals,
}

fn end(pod: &PodView, now: i64) -> i64 {
    let restarts = matches!(pod.role, Some(Role::Master | Role::Gateway)) && !pod.deleting;
    match pod.container {
        ContainerState::Ended(_) if !restarts => pod.ended.map_or(now, |at| at.as_second().min(now)),
        _ => i64::MAX,
    }
}

/// The end of the sheet that has this second.
fn close(second: i64) -> i64 {
    (second / SHEET_SECONDS + 1) * SHEET_SECONDS
}

impl Meter {
    /// `term` is from the last leader's last renewal to ours. Returns whether the totals have moved.
    pub fn read(&mut self, look: MeterInput, term: Range<Timestamp>, now: Timestamp) -> bool {
        let now = now.as_second();
        let created = look.created.as_second();
        let first = term.start.as_second().max(created).min(now);
        let Range { start: began, end: from } = *self.counted.get_or_insert(first..first);
        self.follow(look.pods, began..from, now);
        let to = term.end.as_second().min(now);
        let vouched = VOUCHED_SECONDS + 2 * look.period.as_secs() as i64;
        if to <= from {
            return false;
        }
        let holders = Attribution::new(look);
        if holders.is_unsettled && to - from < VOUCHED_SECONDS / 2 {
            return false;
        }
        let is_observed = to - from <= vouched && (from > began || began == created);
        let mut at = from.max(to - LONGEST_GAP);
        if at > from {
            self.pods.values_mut().for_each(|(_, life)| life.start = life.start.max(at));
            if let Some(last) = self.sheets.back_mut() {
                last.end = close(last.start);
            }
        }
        while at < to {
            let until = to.min(close(at));
            if self.sheets.back().is_none_or(UsageInterval::is_closed) {
                self.sheets.push_back(UsageInterval { start: at, ..UsageInterval::default() });
            }
            self.count(&holders, at..until, is_observed);
            at = until;
        }
        self.pods.retain(|_, (_, life)| life.end > to);
        self.sheets.drain(..self.sheets.len().saturating_sub(if look.has_archive { MOST_SHEETS } else { 0 }));
        self.counted = Some(began..to);
        true
    }

    fn follow(&mut self, pods: &[Arc<PodView>], counted: Range<i64>, now: i64) {
        for (pod, life) in self.pods.values_mut() {
            let at = pods.binary_search_by(|other| other.name.cmp(&pod.name)).ok();
            let latest = at.map(|at| &pods[at]).filter(|other| other.uid == pod.uid);
            life.end = life.end.min(latest.map_or(now, |pod| end(pod, now)));
            if let Some(latest) = latest {
                *pod = latest.clone();
            }
        }
        for pod in pods.iter().filter(|pod| pod.role.is_some()) {
            // One that has ended at a time that nobody knows would seem new at every look.
            let is_new = end(pod, i64::MAX) > counted.end
                && (pod.ended.is_some() || end(pod, now) == i64::MAX)
                && !self.pods.contains_key(&pod.uid);
            if let Some(accepted) = pod.accepted.filter(|_| is_new) {
                let life = accepted.as_second().max(counted.start)..end(pod, now);
                self.pods.insert(pod.uid.clone(), (pod.clone(), life));
            }
        }
    }

    /// Without an archive nothing keeps the sheets, so only the totals are charged.
    fn count(&mut self, holders: &Attribution, time: Range<i64>, is_observed: bool) {
        let has_archive = holders.look.has_archive;
        let Some(sheet) = self.sheets.back_mut() else { return };
        for (pod, life) in self.pods.values_mut() {
            let seconds = life.end.min(time.end) - life.start;
            if seconds <= 0 {
                continue;
            }
            life.start += seconds;
            for (account, amounts) in holders.split(pod, is_observed) {
                let amounts = amounts.map(|amount| amount * seconds as f64);
                let role = pod.role.map_or("", Into::into);
                usage::add(
                    self.totals.entry((account.queue.clone(), role, account.state)).or_default(),
                    amounts,
                );
                if has_archive {
                    sheet.charge(account, amounts);
                }
            }
        }
        let seconds = if is_observed { time.end - time.start } else { 0 };
        sheet.end = time.end;
        sheet.observed_seconds += seconds;
        let before = std::mem::take(&mut self.bursts);
        if !has_archive {
            return;
        }
        for (application, held, cores) in holders.demand() {
            let start = *before.get(application).unwrap_or(&time.start);
            self.bursts.insert(application.into(), start);
            // Nothing grew or shrank while nobody looked, so an application had what it has.
            let core_seconds = u64::from(held) * (time.end - time.start).unsigned_abs();
            sheet.note(DemandSpan { application: application.into(), start, cores, held, core_seconds });
        }
    }

    pub fn started(&mut self, took: Duration) {
        if let Some(UsageInterval { startups: (count, seconds), .. }) = self.sheets.back_mut() {
            (*count, *seconds) = (*count + 1, *seconds + took.as_secs_f64());
        }
    }

    /// The oldest and the newest of the sheets that the archive has not said it has `kept`.
    pub fn sheets(&mut self, kept: &[i64]) -> Vec<UsageInterval> {
        self.sheets.retain(|sheet| !(sheet.is_closed() && kept.contains(&sheet.start)));
        let last = self.sheets.back().filter(|_| self.sheets.len() > 1);
        self.sheets.front().into_iter().chain(last).cloned().collect()
    }
}
