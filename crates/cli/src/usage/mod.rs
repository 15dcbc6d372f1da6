//! `tidepool usage`

mod deleted;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use tidepool_api::labels;
use tidepool_client::refusal;
use tidepool_common::table;
use tidepool_wire::usage::{self, Gap, Query, Row, Span};

use super::archive;
use super::output::{self, print};
use crate::scope::NamespaceArgs;
use crate::target::{Prefer, bare};

const AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Only this Cluster, or only this application [default: all in the namespace]
    name: Option<String>,
    /// The same
    #[arg(long, value_name = "NAME", conflicts_with = "name")]
    app: Option<String>,
    /// A row for each queue, cluster, role, application or user, or for each value of this one of the podLabels
    #[arg(long, value_name = "WHAT", default_value = "cluster")]
    by: String,
    #[command(flatten)]
    span: Span,
    /// All but the table are in seconds, and split memory and GPUs as well
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    namespaces: NamespaceArgs,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    #[value(alias = "table", alias = "wide")]
    Text,
    Json,
    Yaml,
    Csv,
}

#[derive(Serialize)]
struct Report<'a> {
    since: Timestamp,
    until: Timestamp,
    by: &'a str,
    rows: Vec<Entry<'a>>,
    gaps: &'a [Gap],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    name: &'a str,
    core_seconds: Split,
    memory_byte_seconds: Split,
    gpu_seconds: Split,
}

#[derive(Serialize)]
struct Split {
    held: f64,
    idle: f64,
    service: f64,
    unknown: f64,
}

fn entry<'a>((name, row): (&'a String, &Row)) -> Entry<'a> {
    let [core_seconds, memory_byte_seconds, gpu_seconds] = [0, 1, 2].map(|of| {
        let [held, idle, service, unknown] = row.map(|amounts| (amounts[of] * 1e3).round() / 1e3);
        Split { held, idle, service, unknown }
    });
    Entry { name, core_seconds, memory_byte_seconds, gpu_seconds }
}

impl Format {
    fn render(
        self,
        query: &Query,
        now: Timestamp,
        rows: &BTreeMap<String, Row>,
        gaps: &[Gap],
    ) -> Result<String> {
        let by = query.by.as_deref().unwrap_or_default();
        let since = Timestamp::from_second(query.since)?;
        let until = Timestamp::from_second(query.until.min(now.as_second()))?;
        let notes: String = gaps.iter().map(|gap| format!("{}: {}\n", gap.cluster, gap.why)).collect();
        let report = || Report { since, until, by, rows: rows.iter().map(entry).collect(), gaps };
        match self {
            Self::Json => output::Format::Json.render(&report(), String::new),
            Self::Yaml => output::Format::Yaml.render(&report(), String::new),
            Self::Csv => {
                eprint!("{notes}");
                usage::csv(by, rows, gaps)
            }
            Self::Text => {
                let header = usage::header(by).map(str::to_uppercase);
                let table = table(header.each_ref().map(String::as_str), usage::cells(rows), 1..8);
                let space = if notes.is_empty() { "" } else { "\n" };
                Ok(format!("Requested from {since} to {until}\n\n{table}{space}{notes}"))
            }
        }
    }
}

fn gap(cluster: String, report: &usage::Report, query: &Query, now: Timestamp) -> Option<Gap> {
    let why = report.gaps(query).join("; ");
    let unkept_seconds = Some(report.unkept_seconds(query, query.until.min(now.as_second())));
    let gap = Gap { cluster, unobserved_seconds: Some(report.unobserved_seconds), unkept_seconds, why };
    (!gap.why.is_empty()).then_some(gap)
}

impl Args {
    pub async fn run(mut self) -> Result<()> {
        let now = Timestamp::now();
        let by = self.by.clone();
        ensure!(
            labels::is_key(&by),
            "--by {by:?} is not queue, cluster, role, application, user or a label's key"
        );
        let mut query = Query::new(self.span.sheets(now)?, Some(by.clone()));
        let (rows, gaps) = self.gather(&mut query, now).await?;
        print(&self.output.render(&query, now, &rows, &gaps)?).map(drop)
    }

    async fn gather(
        &mut self,
        query: &mut Query,
        now: Timestamp,
    ) -> Result<(BTreeMap<String, Row>, Vec<Gap>)> {
        let named = match self.name.as_ref().or(self.app.as_ref()) {
            Some(name) => Some((self.namespaces.find(name, Prefer::Cluster).await?, bare(name).to_owned())),
            None => None,
        };
        let client = self.namespaces.scope.client().await?;
        let mut clusters = self.namespaces.clusters(&client).await?;
        let mut gaps = Vec::new();
        if named.as_ref().is_none_or(|(named, _)| named.cluster().is_none()) {
            gaps = deleted::gaps(&self.namespaces, &client, &clusters, query).await;
        }
        if let Some((named, written)) = named {
            clusters.retain(|cluster| named.cluster().is_none_or(|name| name == cluster.name_any()));
            query.application = Some(written).filter(|name| named.cluster() != Some(name.as_str()));
        }
        ensure!(!clusters.is_empty(), "there is no Cluster here: try -n or -A. {}", summary(&gaps));
        let (query, client, mut rows) = (&*query, &client, BTreeMap::<_, Row>::new());
        let ask = |cluster| async move { (cluster, archive::usage(client, cluster, query).await) };
        let mut replies = stream::iter(&clusters).map(ask).buffered(AT_ONCE);
        let mut is_covered = false;
        while let Some((cluster, reply)) = replies.next().await {
            let prefix = if self.namespaces.all_namespaces {
                cluster.namespace().unwrap_or_default() + "/"
            } else {
                String::new()
            };
            let cluster = format!("{prefix}{}", cluster.name_any());
            let report = match reply {
                Err(error) if refusal::is_refusal(&error) => return Err(error),
                Err(error) => {
                    gaps.push(Gap::unknown(cluster, refusal::plain(&error)));
                    continue;
                }
                Ok(report) => report,
            };
            is_covered |= report.kept_since.is_some_and(|since| since < query.until);
            gaps.extend(gap(cluster.clone(), &report, query, now));
            for (name, row) in report.rows {
                let name = match self.by.as_str() {
                    "cluster" => cluster.clone(),
                    "application" => format!("{prefix}{name}"),
                    _ => name,
                };
                rows.entry(name)
                    .or_default()
                    .iter_mut()
                    .zip(row)
                    .for_each(|(sum, more)| usage::add(sum, more));
            }
        }
        ensure!(is_covered, "no usage is known for that range. {}", summary(&gaps));
        if let Some(name) = query.application.as_ref().filter(|_| rows.is_empty()) {
            anyhow::bail!(
                "nothing named {name:?} ran in that range: `tidepool usage --by application` lists what did. {}",
                summary(&gaps)
            );
        }
        Ok((rows, gaps))
    }
}

/// For the end of an error's message.
fn summary(gaps: &[Gap]) -> String {
    Vec::from_iter(gaps.iter().take(10).map(|gap| format!("{}: {}", gap.cluster, gap.why))).join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_format_hides_a_range_before_the_oldest_sheet_or_a_cluster_that_cannot_be_read() {
        let now = Timestamp::from_second(6000).unwrap();
        let query = Query { since: 0, until: 6000, by: Some("cluster".into()), application: None };
        let mut report = usage::Report::default();
        report.kept_since = Some(4200);
        let gaps = [
            gap("young".into(), &report, &query, now).unwrap(),
            Gap::unknown("gone".into(), "deleted".into()),
        ];
        for (format, words) in [
            (Format::Text, ["young: nothing is kept from before 1970-01-01T01:10:00Z", "gone: deleted"]),
            (Format::Json, ["\"unkeptSeconds\": 4200", "\"gone\""]),
            (Format::Yaml, ["unkeptSeconds: 4200", "gone"]),
            (
                Format::Csv,
                ["(not kept in young),,,,,,,,,,,,,4200\n", "(unobserved in gone),,,,,,,,,,,,,all\n"],
            ),
        ] {
            let text = format.render(&query, now, &BTreeMap::new(), &gaps).unwrap();
            assert!(words.iter().all(|words| text.contains(words)), "{text}");
        }
    }
}
