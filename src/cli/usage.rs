//! `tidepool usage`

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::names::Reach;
use super::output::{self, print, table};
use super::{archive, refusal};
use crate::api::labels;
use crate::usage::{self, Query, Row, Span};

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
    reach: Reach,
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
#[serde(rename_all = "camelCase")]
struct Gap {
    cluster: String,
    /// `None` if nothing is known of it.
    unobserved_seconds: Option<i64>,
    why: String,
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

impl Args {
    pub async fn run(mut self) -> Result<()> {
        let (now, by) = (Timestamp::now(), self.by.clone());
        ensure!(
            labels::is_key(&by),
            "--by {by:?} is not queue, cluster, role, application, user or a label's key"
        );
        let mut query = Query::new(self.span.sheets(now)?, Some(by.clone()));
        let (rows, gaps) = self.gather(&mut query).await?;
        let (since, until) =
            (Timestamp::from_second(query.since)?, Timestamp::from_second(query.until.min(now.as_second()))?);
        let notes: String = gaps.iter().map(|gap| format!("{}: {}\n", gap.cluster, gap.why)).collect();
        let report = || Report { since, until, by: &by, rows: rows.iter().map(entry).collect(), gaps: &gaps };
        let text = match self.output {
            Format::Json => output::Format::Json.render(&report(), String::new)?,
            Format::Yaml => output::Format::Yaml.render(&report(), String::new)?,
            Format::Csv => {
                eprint!("{notes}");
                let gaps = gaps.iter().map(|gap| (gap.cluster.clone(), gap.unobserved_seconds));
                usage::csv(&by, &rows, &Vec::from_iter(gaps.filter(|(_, seconds)| *seconds != Some(0))))?
            }
            Format::Text => {
                let header = usage::header(&by).map(str::to_uppercase);
                let table = table(header.each_ref().map(String::as_str), usage::cells(&rows), 1..8);
                format!(
                    "Requested from {since} to {until}\n\n{table}{}{notes}",
                    if notes.is_empty() { "" } else { "\n" }
                )
            }
        };
        print(&text).map(drop)
    }

    async fn gather(&mut self, query: &mut Query) -> Result<(BTreeMap<String, Row>, Vec<Gap>)> {
        let named = match self.name.as_ref().or(self.app.as_ref()) {
            Some(name) => Some((self.reach.find(name).await?, super::names::bare(name).to_owned())),
            None => None,
        };
        let client = self.reach.scope.client().await?;
        let mut clusters = self.reach.clusters(&client).await?;
        if let Some((named, written)) = named {
            clusters.retain(|it| named.cluster.as_ref().is_none_or(|name| *name == it.name_any()));
            query.application = Some(written).filter(|name| named.cluster.as_ref() != Some(name));
        }
        ensure!(!clusters.is_empty(), "there is no Cluster here: try -n or -A");
        let (query, client, mut rows, mut gaps) = (&*query, &client, BTreeMap::<_, Row>::new(), Vec::new());
        let ask = |cluster| async move { (cluster, archive::usage(client, cluster, query).await) };
        let (mut replies, mut is_covered) = (stream::iter(&clusters).map(ask).buffered(AT_ONCE), false);
        while let Some((cluster, reply)) = replies.next().await {
            let prefix = if self.reach.all_namespaces {
                cluster.namespace().unwrap_or_default() + "/"
            } else {
                String::new()
            };
            let cluster = format!("{prefix}{}", cluster.name_any());
            let report = match reply {
                Err(error) if refusal::is_refusal(&error) => return Err(error),
                Err(error) => {
                    gaps.push(Gap { cluster, unobserved_seconds: None, why: refusal::plain(&error) });
                    continue;
                }
                Ok(report) => report,
            };
            is_covered |= report.kept_since.is_some_and(|since| since < query.until);
            let (why, unobserved_seconds) = (report.gaps(query).join("; "), Some(report.unobserved_seconds));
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
            gaps.extend((!why.is_empty()).then_some(Gap { cluster, unobserved_seconds, why }));
        }
        let why = || {
            Vec::from_iter(gaps.iter().take(10).map(|gap| format!("{}: {}", gap.cluster, gap.why))).join("; ")
        };
        ensure!(is_covered, "no usage is known for that range. {}", why());
        if let Some(name) = query.application.as_ref().filter(|_| rows.is_empty()) {
            anyhow::bail!(
                "nothing named {name:?} ran in that range: `tidepool usage --by application` lists what did"
            );
        }
        Ok((rows, gaps))
    }
}
