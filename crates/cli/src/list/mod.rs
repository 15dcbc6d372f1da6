//! `tidepool list`

mod row;

use std::cmp::Reverse;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::ResourceExt;
use strum::IntoEnumIterator;
use tidepool_api::application::{Application, Phase};
use tidepool_api::cluster::Cluster;
use tidepool_client::refusal;
use tidepool_common::table;
use tidepool_common::time::elapsed;
use tidepool_wire::runs::Page;
use tidepool_wire::usage::Span;

use self::row::{Filter, Row};
use crate::archive::Pages;
use crate::output::{Format, print};
use crate::scope::NamespaceArgs;
use crate::target::bare;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    namespaces: NamespaceArgs,
    /// Only the runs on this Cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only those that are for this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only those in these phases, such as Waiting,Running
    #[arg(long, value_delimiter = ',', value_parser = phase)]
    phase: Vec<Phase>,
    #[command(flatten)]
    span: Span,
    /// How many of the latest to show
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    /// The format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

fn phase(text: &str) -> Result<Phase, String> {
    let names = || Vec::from_iter(Phase::iter().map(<&str>::from)).join(", ");
    Phase::iter()
        .find(|phase| text.eq_ignore_ascii_case(phase.into()))
        .ok_or_else(|| format!("choose from {}", names()))
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let now = Timestamp::now();
        let mut times = self.span.range(now)?;
        if self.span.until.is_none() {
            // The API server's clock may be ahead of ours.
            times.end = Timestamp::MAX;
        }
        let cluster = self.cluster.as_deref().map(|name| bare(name).to_owned());
        let filter = Filter { cluster, user: self.user.clone(), phases: self.phase.clone(), times };
        let client = self.namespaces.scope.client().await?;
        let listed = self.namespaces.api(&client).list(&Default::default()).await;
        let applications: Vec<Application> = listed.context("cannot list Applications")?.items;

        let mut rows =
            Vec::from_iter(applications.iter().map(Row::of_application).filter(|row| filter.takes(row)));
        let is_wanted = |row: &Row| filter.takes(row) && !applications.iter().any(|it| row.belongs_to(it));
        let first = Page { skip: 0, since: Some(filter.times.start), user: filter.user.clone() };
        for cluster in self.namespaces.clusters(&client).await? {
            if cluster.spec.history.is_none()
                || filter.cluster.as_ref().is_some_and(|name| *name != cluster.name_any())
            {
                continue;
            }
            match archived(Pages::of(&client, &cluster, first.clone()), &cluster, self.limit, is_wanted).await
            {
                Ok(archived) => rows.extend(archived),
                Err(error) => {
                    eprintln!(
                        "warning: the archived runs of {} are missing: {}",
                        cluster.name_any(),
                        refusal::plain(&error)
                    );
                }
            }
        }
        rows.sort_by_key(|row| Reverse(row.start_time));
        if rows.len() > self.limit {
            eprintln!("There are more than these {}: raise --limit, or narrow the list.", self.limit);
            rows.truncate(self.limit);
        } else if rows.is_empty() {
            eprintln!(
                "No run matches. --since reaches back 7d unless you set it, and -A looks in every namespace."
            );
        }
        print(&self.output.render(&rows, || text(&rows, self.namespaces.all_namespaces, now))?).map(drop)
    }
}

/// The latest that are wanted. They are more than `limit` if the archive has more.
async fn archived(
    mut pages: Pages,
    cluster: &Cluster,
    limit: usize,
    is_wanted: impl Fn(&Row) -> bool,
) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    while rows.len() <= limit
        && let Some(runs) = pages.next().await?
    {
        rows.extend(runs.iter().map(|run| Row::of_run(cluster, run, Timestamp::now())).filter(&is_wanted));
    }
    Ok(rows)
}

fn text(rows: &[Row], with_namespace: bool, now: Timestamp) -> String {
    let cells = |row: &Row| {
        let took = elapsed(row.start_time, row.end_time.unwrap_or(now));
        [
            if with_namespace { format!("{}/{}", row.namespace, row.name) } else { row.name.clone() },
            row.cluster.clone(),
            row.user.clone(),
            row.phase.map_or("Unknown".into(), |phase| phase.to_string()),
            format!("{:.0}", row.start_time),
            tidepool_common::units::age(took.as_secs_f64()),
            row.reason.clone(),
        ]
    };
    table(["NAME", "CLUSTER", "USER", "PHASE", "STARTED", "DURATION", "REASON"], rows.iter().map(cells), 5..6)
}
