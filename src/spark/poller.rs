//! Takes snapshots of one cluster, and fences its workers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::Method;
use jiff::Timestamp;
use tidepool_api::reason::{Explanation, Reason};
use tidepool_wire::http;
use tidepool_wire::ports::MASTER_UI_PORT;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Snapshot;
use super::abridged::Abridged;
use super::drivers::{Drivers, Questions};
use super::master::{Master, WorkerStatus};
use super::pages::{Pages, Read};
use super::unlisted::Unlisted;
pub use super::workers::FAILURES;
use super::workers::{WorkerAt, Workers};
use crate::runtime::spark::{Connection, Host};

pub(super) const REPLY_LIMIT: usize = 16 << 20;
/// For the master's part of a snapshot.
const MASTER_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Poller {
    /// With the UID of the master's pod.
    connection: Option<(String, Box<dyn Connection>)>,
    pages: Pages,
    workers: Workers,
    drivers: Drivers,
    pub unlisted: Unlisted,
}

/// The cluster to poll, as Kubernetes has it.
pub struct Subject<'a, F> {
    pub master_uid: &'a str,
    pub master: &'a Arc<dyn Host>,
    /// The cap on applications that set none, which the master's pages do not show.
    pub default_cores: Option<u32>,
    pub worker_at: F,
    /// The workers that registered with an earlier master.
    pub inherited: &'a [IpAddr],
    /// Some Application's driver runs.
    pub has_drivers: bool,
}

impl Poller {
    pub async fn poll(
        &mut self,
        subject: Subject<'_, impl WorkerAt>,
        at: Timestamp,
        wake: &Arc<Notify>,
    ) -> Result<Snapshot, Explanation> {
        let Subject { master_uid, master: host, default_cores, worker_at, inherited, has_drivers } = subject;
        let mut seen = self.workers.take();
        self.connection.take_if(|(uid, _)| uid != master_uid);
        let connect = || (master_uid.to_owned(), host.connect(MASTER_UI_PORT));
        let connection = &mut *self.connection.get_or_insert_with(connect).1;
        let deadline = Instant::now() + MASTER_TIMEOUT;
        let master = overview(connection, deadline).await?;
        let Read { mut pages, doubt } = self.pages.read(connection, &master, deadline).await;
        pages.values_mut().for_each(|page| page.core_cap = page.core_cap.or(default_cores));
        let (workers, disks) = Box::pin(seen.read(&master, &worker_at, inherited)).await;
        Box::pin(seen.explain(&master, &worker_at, &mut pages)).await;
        self.workers = seen;
        let shipped = Box::pin(super::workers::shipped(&master, &workers, &worker_at)).await;

        let mut snapshot =
            Snapshot { applications: pages, workers, disks, shipped, doubt, ..Snapshot::new(at, master) };
        let questions = questions(&snapshot, &self.drivers, has_drivers);
        snapshot.work = self.drivers.reports(host, questions, wake).await;
        Ok(snapshot)
    }
}

async fn overview(connection: &mut dyn Connection, deadline: Instant) -> Result<Master, Explanation> {
    let mut reply = Abridged::default();
    let time = deadline.saturating_duration_since(Instant::now());
    connection.stream("/json/", REPLY_LIMIT, time, &mut |piece| reply.push(piece)).await.map_err(explain)?;
    Master::parse(reply.bytes())
}

pub(super) async fn get(
    connection: &mut dyn Connection,
    path: &str,
    deadline: Instant,
) -> Result<hyper::body::Bytes, Explanation> {
    let time = deadline.saturating_duration_since(Instant::now());
    connection.fetch(Method::GET, path, REPLY_LIMIT, time).await.map_err(explain)
}

fn explain(error: http::Error) -> Explanation {
    match error {
        http::Error::Unreachable(_) => {
            tracing::debug!(%error, "the master is unreachable");
            Reason::MasterUnreachable.because(
                "cannot connect to port 8080 of the master's pod: check its log and the NetworkPolicies; \
                 an operator outside the pod network needs --reach port-forward",
            )
        }
        http::Error::Slow => {
            Reason::MasterSlow.because(format!("the master took over {MASTER_TIMEOUT:?} to answer"))
        }
        http::Error::Status(403) => Reason::MasterUnreachable.because(
            "the master refuses the operator's key: if the operator has a new root key, the master accepts that \
             within two minutes",
        ),
        other => Reason::BadReply.because(other.to_string()),
    }
}

/// A driver is asked about its files only on workers whose disk we cannot see, that are fenced, or from which it may
/// have moved them.
fn questions<'a>(
    snapshot: &'a Snapshot,
    drivers: &Drivers,
    is_awaited: bool,
) -> BTreeMap<&'a str, Questions<'a>> {
    let is_fenced = |id: &String| {
        snapshot.master.workers.iter().any(|w| w.id == *id && w.state == WorkerStatus::Decommissioned)
    };
    let about = |id: &str| {
        let Some(page) = snapshot.applications.get(id) else { return Questions::default() };
        let in_question = |(ip, worker): &(&IpAddr, &super::worker::Page)| {
            let may_be_unwanted = is_fenced(&worker.id) || drivers.moves_shuffle_files(id);
            snapshot.disks.get(ip).is_none_or(|blocks| blocks.any() && may_be_unwanted)
        };
        let mut departed = BTreeSet::new();
        for (ip, worker) in snapshot.workers.iter().filter(in_question) {
            let finished = worker.finished.iter().filter(|gone| gone.application == id).map(|gone| gone.id);
            let removed = page.removed().filter(|gone| gone.worker == worker.id).map(|gone| gone.id);
            departed.extend(finished.chain(removed).map(|number| (number, *ip)));
        }
        Questions { page: Some(page), departed, is_awaited }
    };
    snapshot
        .master
        .applications
        .iter()
        .map(|application| (application.id.as_str(), about(&application.id)))
        .collect()
}

/// Has the master mark the worker at `host` as `DECOMMISSIONED`, so that it places nothing more there.
/// There is no undo.
pub async fn fence(master: &dyn Host, host: IpAddr) -> Result<(), http::Error> {
    let path = match host {
        IpAddr::V4(host) => format!("/workers/kill/?host={host}"),
        IpAddr::V6(host) => format!("/workers/kill/?host=%5B{host}%5D"),
    };
    master.connect(MASTER_UI_PORT).fetch(Method::POST, &path, REPLY_LIMIT, MASTER_TIMEOUT).await.map(drop)
}
