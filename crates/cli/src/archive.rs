//! What the verbs read from the archives: a finished run, its output and profile, and usage.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http_body_util::BodyExt;
use hyper::Method;
use jiff::Timestamp;
use kube::{Api, Client, ResourceExt};
use tidepool_api::cluster::Cluster;
use tidepool_api::names;
use tidepool_client::{port_forward, refusal};
use tidepool_common::text::printable;
use tidepool_common::time::elapsed;
use tidepool_wire::Id;
use tidepool_wire::http::{self, Connection};
use tidepool_wire::ports::ARCHIVE_PORT;
use tidepool_wire::profile::Profile;
use tidepool_wire::runs::{self, RunGroup};
use tidepool_wire::usage::{Query, Report};
use tokio::time::{Instant, timeout};

use super::output::{self, print};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const REPLY_LIMIT: usize = 16 << 20;
/// How long after a driver's end its executors may take to exit and be shipped.
const LAST_LINES: Duration = Duration::from_secs(12);
/// A longer line comes in pieces.
const LONGEST_LINE: usize = 1 << 20;

pub struct ArchivedRun {
    pub cluster: String,
    pub found: RunGroup,
    pub client: Client,
    connection: Connection,
    /// The first part of every path in this archive.
    key: String,
}

/// The latest run of that name or ID. An archive that cannot be read is a warning, since the run may be in another.
pub async fn find(client: &Client, name: &str) -> Option<ArchivedRun> {
    let name: Id = name.parse().ok()?;
    let clusters = Api::<Cluster>::default_namespaced(client.clone()).list(&Default::default()).await.ok()?;
    let mut all = Vec::new();
    for cluster in clusters.iter().filter(|cluster| cluster.spec.history.is_some()) {
        match look(client, cluster, &name).await.map_err(away) {
            Ok(kept) => all.extend(kept),
            Err(error) => {
                eprintln!(
                    "warning: cannot read the archive of {}: {}",
                    cluster.name_any(),
                    refusal::plain(&error)
                );
                if refusal::is_refusal(&error) {
                    break;
                }
            }
        }
    }
    all.into_iter().max_by_key(|kept| kept.found.head().started)
}

fn away(error: anyhow::Error) -> anyhow::Error {
    anyhow!("its gateway must run, which `tidepool status` shows ({})", printable(&format!("{error:#}"), 300))
}

/// A connection to a Cluster's archive, and the key that its paths begin with.
fn connect(client: &Client, cluster: &Cluster) -> (Connection, String) {
    let pods = Api::namespaced(client.clone(), &cluster.namespace().unwrap_or_default());
    let pod = names::gateway_pod(&cluster.name_any());
    (Connection::new(port_forward::route(pods, pod), ARCHIVE_PORT), cluster.uid().unwrap_or_default())
}

pub async fn usage(client: &Client, cluster: &Cluster, query: &Query) -> Result<Report> {
    ensure!(cluster.spec.history.is_some(), "nothing is recorded without spec.history");
    let (mut connection, key) = connect(client, cluster);
    let path = format!("/{key}/usage?{}", serde_urlencoded::to_string(query)?);
    match connection.fetch(Method::GET, &path, 16 * REPLY_LIMIT, 6 * REQUEST_TIMEOUT).await {
        Ok(reply) => Ok(serde_json::from_slice(&reply)?),
        Err(http::Error::Status(404)) => bail!("its gateway is of an earlier release: delete that pod"),
        Err(error) => Err(away(error.into())),
    }
}

/// The runs in one archive, the latest first.
pub struct Pages {
    connection: Connection,
    key: String,
    /// A run that starts meanwhile pushes the end of one page onto the next.
    seen: BTreeSet<Id>,
    page: runs::Page,
}

impl Pages {
    pub fn of(client: &Client, cluster: &Cluster, first: runs::Page) -> Self {
        let (connection, key) = connect(client, cluster);
        Self { connection, key, seen: BTreeSet::new(), page: first }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<RunGroup>>> {
        let path = format!("/{}/runs?{}", self.key, serde_urlencoded::to_string(&self.page)?);
        let reply = match self.connection.fetch(Method::GET, &path, REPLY_LIMIT, REQUEST_TIMEOUT).await {
            Err(http::Error::Status(405)) => bail!("its gateway is of an earlier release: delete that pod"),
            reply => reply.map_err(|error| away(error.into()))?,
        };
        let mut runs: Vec<RunGroup> = serde_json::from_slice(&reply)?;
        if runs.is_empty() {
            return Ok(None);
        }
        self.page.skip += runs.len();
        runs.retain(|run| run.runs.first().is_some_and(|head| self.seen.insert(head.id.clone())));
        Ok(Some(runs))
    }
}

/// The workers' agents ship their last lines a moment after the driver's has.
fn is_settling(found: &RunGroup, now: Timestamp) -> bool {
    let wait = if found.unshipped_executors().is_empty() { runs::PERIOD * 4 / 3 } else { LAST_LINES };
    found.head().end.is_some() && elapsed(found.head().seen, now) < wait
}

async fn look(client: &Client, cluster: &Cluster, name: &Id) -> Result<Option<ArchivedRun>> {
    let (mut connection, key) = connect(client, cluster);
    let mut ask = async || {
        let reply = connection
            .fetch(Method::GET, &format!("/{key}/runs/{name}"), REPLY_LIMIT, REQUEST_TIMEOUT)
            .await?;
        anyhow::Ok(serde_json::from_slice::<Option<RunGroup>>(&reply)?.filter(|found| !found.runs.is_empty()))
    };
    let mut found = ask().await?;
    let deadline = Instant::now() + LAST_LINES;
    while found.as_ref().is_some_and(|found| is_settling(found, Timestamp::now()))
        && Instant::now() < deadline
    {
        tokio::time::sleep(Duration::from_millis(500)).await;
        found = ask().await?;
    }
    Ok(found.map(|found| ArchivedRun {
        cluster: cluster.name_any(),
        found,
        client: client.clone(),
        connection,
        key,
    }))
}

impl ArchivedRun {
    pub async fn profile(&mut self) -> Result<Profile> {
        let name = self.found.name();
        ensure!(
            !self.found.profiles.is_empty(),
            "{name} has ended, and was not profiled: set spec.profile on its Application, or submit it with --profile"
        );
        let path = format!("/{}/profiles/{}", self.key, self.found.head().id);
        let reply = self.connection.fetch(Method::GET, &path, REPLY_LIMIT, 6 * REQUEST_TIMEOUT).await?;
        for warning in self.found.warnings(Timestamp::now()) {
            eprintln!("{warning}");
        }
        serde_json::from_slice::<Option<_>>(&reply)?
            .with_context(|| format!("the archive no longer has {name}"))
    }

    /// The first line of the driver's output, or `None` if the archive has none of it.
    pub async fn drivers_first_line(&mut self) -> Result<Option<String>> {
        let path = format!("/{}/runs/{}/{}", self.key, self.found.head().id, runs::driver());
        // Dropping the rest of the reply closes the connection, and the next request opens another.
        let reply = timeout(REQUEST_TIMEOUT, self.connection.send(Method::GET, &path)).await??;
        ensure!(
            reply.status().is_success(),
            "the archive cannot read the driver's output: see `tidepool status`"
        );
        let mut body = reply.into_body();
        let mut start = Vec::new();
        while !start.contains(&b'\n') && start.len() < LONGEST_LINE {
            let Some(frame) = timeout(REQUEST_TIMEOUT, body.frame()).await? else { break };
            start.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        Ok(String::from_utf8_lossy(&start).lines().next().map(str::to_owned))
    }

    /// Prints the streams that are wanted, as `tidepool logs` prints live output.
    pub async fn print(&mut self, is_wanted: impl Fn(&Id) -> bool, tail: Option<u64>) -> Result<()> {
        let query = tail.map(|lines| format!("?tail={lines}")).unwrap_or_default();
        for (run, stream) in self.found.outputs.iter().filter(|(_, stream)| is_wanted(stream)) {
            let path = format!("/{}/runs/{run}/{stream}{query}", self.key);
            let prefix = stream.as_str().replace('.', " ");
            let reply = timeout(REQUEST_TIMEOUT, self.connection.send(Method::GET, &path)).await??;
            ensure!(reply.status().is_success(), "the archive cannot read {stream}: see `tidepool status`");
            let mut body = reply.into_body();
            let mut rest = Vec::new();
            let mut is_over = false;
            while !is_over {
                let frame = timeout(REQUEST_TIMEOUT, body.frame())
                    .await?
                    .transpose()
                    .context("the archive broke off")?;
                is_over = frame.is_none();
                rest.extend_from_slice(&frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default());
                let whole = rest.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
                let after = rest.split_off(if is_over || rest.len() - whole > LONGEST_LINE {
                    rest.len()
                } else {
                    whole
                });
                let text = String::from_utf8_lossy(&rest);
                let lines: String =
                    text.lines().map(|line| format!("[{prefix}] {}", output::line(line))).collect();
                if print(&lines)?.is_break() {
                    return Ok(());
                }
                rest = after;
            }
        }
        Ok(())
    }
}
