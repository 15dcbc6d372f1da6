//! Sheets added up, and the sum as a table.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidepool_common::units;

use super::when::Sheets;
use super::{Account, Amounts, DemandSpan, UsageInterval, add};

/// The latest sheet is a few seconds behind.
const LAG_SECONDS: i64 = 15;
const NONE: &str = "(none)";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    pub since: i64,
    pub until: i64,
    /// A field of an [`Account`], `cluster`, or a label's key. Without it, the report has the demand.
    pub by: Option<String>,
    /// Only its lines.
    pub application: Option<String>,
}

impl Query {
    pub fn new(Sheets(since, until): Sheets, by: Option<String>) -> Self {
        Self { since, until, by, application: None }
    }
}

/// By [`State`](super::State), in its order.
pub type Row = [Amounts; 4];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub rows: BTreeMap<String, Row>,
    /// By start and application.
    bursts: BTreeMap<String, DemandSpan>,
    startups: (u32, f64),
    /// The start of the oldest sheet that is kept.
    pub kept_since: Option<i64>,
    /// Of the range, from then on.
    pub unobserved_seconds: i64,
    observed_seconds: i64,
    end: i64,
}

impl Report {
    pub fn add(&mut self, query: &Query, sheet: UsageInterval) {
        self.observed_seconds += sheet.observed_seconds;
        self.end = self.end.max(sheet.end);
        let Some(by) = &query.by else {
            self.startups = (self.startups.0 + sheet.startups.0, self.startups.1 + sheet.startups.1);
            for burst in sheet.bursts {
                let known = self.bursts.entry(format!("{} {}", burst.start, burst.application));
                known.and_modify(|known| known.join(&burst)).or_insert(burst);
            }
            return;
        };
        for (Account { role, state, queue, application, user, mut labels }, amounts) in sheet.lines {
            if query.application.as_ref().is_some_and(|only| *only != application) {
                continue;
            }
            let name = match by.as_str() {
                "queue" => queue,
                "role" => role,
                "application" => application,
                "user" => user,
                "cluster" => String::new(),
                key => labels.remove(key).unwrap_or_default(),
            };
            let name = if name.is_empty() { NONE.into() } else { name };
            add(&mut self.rows.entry(name).or_default()[state as usize], amounts);
        }
    }

    /// Once every sheet of the range has been added.
    pub fn close(&mut self, query: &Query, now: Timestamp) {
        let until = query.until.min(now.as_second());
        let until = if until - self.end < LAG_SECONDS { self.end } else { until };
        let since = self.kept_since.unwrap_or(until).max(query.since);
        self.unobserved_seconds = (until - since - self.observed_seconds).max(0);
    }

    /// How much of the range, which ends at `until`, lies before the oldest sheet.
    pub fn unkept_seconds(&self, query: &Query, until: i64) -> i64 {
        (self.kept_since.unwrap_or(until).min(until) - query.since).max(0)
    }

    /// What the figures leave out.
    pub fn gaps(&self, query: &Query) -> Vec<String> {
        let first =
            self.kept_since.map(|second| (second, Timestamp::from_second(second).unwrap_or_default()));
        let older = match first {
            None => Some("nothing is recorded yet".into()),
            Some((second, time)) => {
                (second > query.since).then(|| format!("nothing is kept from before {time}"))
            }
        };
        let gap = units::age(self.unobserved_seconds as f64);
        let gap = format!("{gap} were not observed, and pods that came and went in them are not counted");
        older.into_iter().chain((self.unobserved_seconds > 0).then_some(gap)).collect()
    }

    pub fn bursts(&self) -> impl Iterator<Item = &DemandSpan> {
        self.bursts.values()
    }

    /// A worker's, on average.
    pub fn startup_seconds(&self) -> Option<u64> {
        (self.startups.0 > 0).then(|| (self.startups.1 / f64::from(self.startups.0)).round() as u64)
    }
}

pub fn header(by: &str) -> [&str; 8] {
    [by, "Core-hours", "Held", "Idle", "Service", "Unknown", "GiB-hours", "GPU-hours"]
}

/// Under [`header`], the largest first.
pub fn cells(rows: &BTreeMap<String, Row>) -> impl Iterator<Item = [String; 8]> {
    let total = |row: &Row, of: usize| row.iter().map(|amounts| amounts[of]).sum::<f64>();
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|a, b| total(b.1, 0).total_cmp(&total(a.1, 0)));
    rows.into_iter().map(move |(name, row)| {
        let hours = |seconds: f64| format!("{:.3}", seconds / 3600.0);
        let [held, idle, service, unknown] = row.map(|amounts| hours(amounts[0]));
        let memory = total(row, 1) / f64::from(1 << 30);
        [
            name.clone(),
            hours(total(row, 0)),
            held,
            idle,
            service,
            unknown,
            hours(memory),
            hours(total(row, 2)),
        ]
    })
}

/// What the figures of one Cluster leave out.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub cluster: String,
    /// `None` if nothing is known of it.
    pub unobserved_seconds: Option<i64>,
    /// The part of the range before its oldest sheet.
    pub unkept_seconds: Option<i64>,
    pub why: String,
}

impl Gap {
    pub fn unknown(cluster: String, why: String) -> Self {
        Self { cluster, unobserved_seconds: None, unkept_seconds: None, why }
    }
}

/// Each gap has a row, so that the file tells of it wherever it is sent.
pub fn csv(by: &str, rows: &BTreeMap<String, Row>, gaps: &[Gap]) -> anyhow::Result<String> {
    // A spreadsheet would run these as formulas.
    let text = |name: &str| {
        let acts = name.trim_start().starts_with(['=', '+', '-', '@']);
        format!("{}{}", if acts { "'" } else { "" }, tidepool_common::text::printable(name, usize::MAX))
    };
    let columns = ["held", "idle", "service", "unknown"]
        .map(|state| ["core", "memory_byte", "gpu"].map(|what| format!("{state}_{what}_seconds")));
    let mut file = csv::Writer::from_writer(Vec::new());
    let mut write = |name: String, figures: Vec<String>, last: String| {
        file.write_record([name].into_iter().chain(figures).chain([last]))
    };
    write(text(by), columns.concat(), "unobserved_seconds".into())?;
    for (name, row) in rows {
        write(
            text(name),
            row.as_flattened().iter().map(|amount| format!("{amount:.1}")).collect(),
            String::new(),
        )?;
    }
    for Gap { cluster, unobserved_seconds, unkept_seconds, .. } in gaps {
        if *unobserved_seconds != Some(0) {
            let seconds = unobserved_seconds.map_or("all".into(), |seconds| seconds.to_string());
            write(format!("(unobserved in {cluster})"), vec![String::new(); 12], seconds)?;
        }
        if let Some(seconds @ 1..) = unkept_seconds {
            write(format!("(not kept in {cluster})"), vec![String::new(); 12], seconds.to_string())?;
        }
    }
    Ok(String::from_utf8(file.into_inner()?)?)
}
