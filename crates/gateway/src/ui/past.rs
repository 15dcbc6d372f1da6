//! The pages of what has ended: the list of runs, their output and profiles, and Spark's own through the history server.

use anyhow::{Context, Result, ensure};
use axum::response::{Html, IntoResponse, Response};
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use jiff::Timestamp;
use serde::Deserialize;
use tidepool_common::lock;
use tidepool_wire::exchange::Row;
use tidepool_wire::{Id, usage};

use super::log::{Log, PAGE_BYTES};
use super::{Ui, html};
use crate::archive::Archive;

const ROWS: usize = 50;
const USAGE_ROWS: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    skip: usize,
    run: Option<Id>,
    show: Option<Show>,
    /// For the page of usage.
    by: Option<String>,
    since: Option<String>,
    until: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Show {
    Profile,
    Flame,
}

fn parsed(query: &str) -> Query {
    serde_urlencoded::from_str(query).unwrap_or_default()
}

/// For the first page.
pub fn list(archive: &Archive, query: &str) -> String {
    let skip = parsed(query).skip;
    let runs = archive
        .latest(&tidepool_wire::runs::Page { skip, ..Default::default() }, ROWS + 1)
        .unwrap_or_default();
    html::runs(&runs[..runs.len().min(ROWS)], (runs.len() > ROWS).then(|| skip + ROWS), Timestamp::now())
}

pub async fn run(archive: &Archive, query: &str, home: &str) -> Result<Response> {
    let Query { run, show, by, since, until, .. } = parsed(query);
    if let Some(by) = by {
        return usage(archive, by, usage::Span { since, until: until.filter(|text| !text.is_empty()) }, home)
            .await;
    }
    let found =
        archive.find(&run.context("no run is named")?).await?.context("the archive has no such run")?;
    let mut links = vec![("The cluster".to_owned(), home.to_owned())];
    let own = format!("?run={}", found.head().id);
    let warnings = found.warnings(Timestamp::now()).join("\n");
    if let Some(show) = show {
        let profile = archive.profile(&found).await?;
        let flame = profile.flame("");
        let extent = profile.extent();
        ensure!(flame.samples() > 0, "this run has no profile: set spec.profile on its Application");
        links.push(("The run".into(), own.clone()));
        return Ok(match show {
            Show::Flame => {
                ([(CONTENT_TYPE, "image/svg+xml")], flame.svg(found.name(), &extent)?).into_response()
            }
            Show::Profile => {
                let body = format!("{extent}\n{warnings}\n{}\n{}", profile.memory(), flame.hottest());
                Html(html::text(found.name(), &links, &body) + &html::graph(&(own + "&show=flame")))
                    .into_response()
            }
        });
    }
    links.extend((!found.profiles.is_empty()).then(|| ("Profile".into(), own + "&show=profile")));
    for id in &found.head().applications {
        links.push((format!("Spark's UI of {id}"), format!("{home}proxy/{id}/")));
    }
    for (run, stream) in &found.outputs {
        let query = Log::of_stream(run, stream).map(|log| log.query());
        links
            .extend(query.map(|query| (stream.to_string(), format!("{home}proxy/archive/logPage/?{query}"))));
    }
    let body = format!("{}\n{warnings}", found.head().outcome(Timestamp::now()));
    Ok(Html(html::text(found.name(), &links, &body)).into_response())
}

async fn usage(archive: &Archive, by: String, span: usage::Span, home: &str) -> Result<Response> {
    let now = Timestamp::now();
    let form = html::usage(&by, &span, home);
    let query = match span.sheets(now) {
        Ok(sheets) => usage::Query::new(sheets, Some(by.clone())),
        Err(error) => {
            return Ok(
                (StatusCode::BAD_REQUEST, Html(form + &html::notes([error.to_string()]))).into_response()
            );
        }
    };
    let report = archive.usage(&query, now).await?;
    let more = report
        .rows
        .len()
        .checked_sub(USAGE_ROWS + 1)
        .map(|further| format!("`tidepool usage` has {} more rows", further + 1));
    let rows =
        usage::cells(&report.rows).take(USAGE_ROWS).map(|cells| Row { cells: cells.into(), link: None });
    let table = html::table(&usage::header(&by), &Vec::from_iter(rows));
    Ok(Html(form + &html::notes(report.gaps(&query).into_iter().chain(more)) + &table).into_response())
}

pub async fn log(archive: &Archive, log: &Log, home: &str) -> Result<Response> {
    let (run, stream) = log.stream().context("no run is named")?;
    let found = archive.find(&run).await?.context("neither its worker nor the archive has this log")?;
    let kept = archive.range(&run, &stream).await?;
    let start = log.offset.unwrap_or(u64::MAX).min(kept.end.saturating_sub(PAGE_BYTES)).max(kept.start);
    let range = start..kept.end.min(start + PAGE_BYTES);
    let bytes = archive.bytes(&run, &stream, range.clone()).await?;
    let page = log.part(&String::from_utf8_lossy(&bytes), range, kept, home);
    Ok(Html(page + &html::notes(found.warnings(Timestamp::now()))).into_response())
}

impl Ui {
    /// `path` and `context` are as for the live page, so that a link works before and after the end.
    pub(super) async fn finished(&self, server: &str, path: &str, context: &str, home: &str) -> Response {
        let page = &path[context.len()..];
        let base = context.replacen("/proxy/", "/history/", 1);
        let is_shared = page.starts_with("/static/") || page.starts_with("/api/");
        let path = format!("{}{page}", if is_shared { "" } else { &base });
        let reply = self.fetch(server, &path).await;
        let reply = reply.and_then(|reply| self.pass(reply, &path, &base, context, home));
        reply.unwrap_or_else(|error| {
            let fault = lock(&self.gateway.gate).notice.history.clone();
            let body = format!(
                "This page loads by itself once it has read the event log.\n\n{}",
                fault.unwrap_or(format!("So far: {error:#}"))
            );
            let page = Html(html::message("Spark's history server is waking", &body, home));
            (StatusCode::ACCEPTED, [("refresh", "2"), ("cache-control", "no-store")], page).into_response()
        })
    }
}
