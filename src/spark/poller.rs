//! Takes snapshots of one cluster, and fences its workers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hyper::Method;
use jiff::Timestamp;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::drivers::{Drivers, Questions};
use super::master::{Master, Standing};
use super::{Snapshot, application, is_plain_id, worker};
use crate::api::names::{MASTER_UI_PORT, WORKER_UI_PORT};
use crate::api::reason::{Explanation, Reason};
use crate::http;
use crate::runtime::spark::{Connection, Host};

const REPLY_LIMIT: usize = 16 << 20;
const MOST_APPLICATIONS: usize = 500;
/// For the master's part of a snapshot.
const PATIENCE: Duration = Duration::from_secs(4);
const WORKER_PATIENCE: Duration = Duration::from_secs(2);
const WORKERS_AT_ONCE: usize = 32;

#[derive(Default)]
pub struct Poller {
    /// With the UID of the master's pod.
    connection: Option<(String, Box<dyn Connection>)>,
    drivers: Drivers,
    /// Pages of workers that have been idle since, so that a cluster at rest asks only its master.
    idle_pages: BTreeMap<IpAddr, worker::Page>,
}

impl Poller {
    /// `worker_at` gives our worker pod with that IP. The `inherited` ones registered with an earlier master.
    pub async fn poll(
        &mut self,
        (master_uid, host): (&str, &Arc<dyn Host>),
        worker_at: impl Fn(IpAddr) -> Option<Arc<dyn Host>>,
        inherited: &[IpAddr],
        at: Timestamp,
        wake: &Arc<Notify>,
    ) -> Result<Snapshot, Explanation> {
        let mut idle_pages = std::mem::take(&mut self.idle_pages);
        self.connection.take_if(|(uid, _)| uid != master_uid);
        let connect = || (master_uid.to_owned(), host.connect(MASTER_UI_PORT));
        let connection = &mut *self.connection.get_or_insert_with(connect).1;
        let deadline = Instant::now() + PATIENCE;
        let master = Master::parse(&get(connection, "/json/", deadline).await?)?;
        let mut applications = BTreeMap::new();
        let mut doubt = read_applications(connection, &master, deadline, &mut applications).await.err();
        // It is also why such a master is slow.
        if master.applications.len() > MOST_APPLICATIONS {
            let message =
                format!("only the first {MOST_APPLICATIONS} applications are read: split the cluster");
            doubt = Some(Reason::TooManyApplications.because(message));
        }

        // An idle worker's own page names the shuffle files that a restarted master has forgotten.
        let any_files = !master.applications.is_empty();
        let idle: BTreeMap<_, _> = master
            .alive()
            .filter(|w| any_files && w.cores_used == 0)
            .filter_map(|w| Some((w.host?, w)))
            .collect();
        idle_pages
            .retain(|ip, page| idle.get(ip).is_some_and(|worker| worker.id == page.id) && page.is_empty());
        let fenced =
            master.workers.iter().filter(|w| w.state == Standing::Decommissioned).filter_map(|w| w.host);
        let unlisted = inherited.iter().filter(|ip| !master.not_dead().any(|w| w.host == Some(**ip)));
        let unread =
            fenced.chain(idle.keys().chain(unlisted).copied()).filter(|ip| !idle_pages.contains_key(ip));
        let unread: Vec<_> = unread.filter_map(|ip| Some((ip, worker_at(ip)?))).collect();
        let mut workers = idle_pages;
        if !unread.is_empty() {
            workers.extend(Box::pin(read_workers(unread, &master)).await);
        }
        self.idle_pages =
            workers.iter().filter(|(ip, _)| idle.contains_key(ip)).map(|(ip, p)| (*ip, p.clone())).collect();

        let drivers = self.drivers.reports(host, questions(&master, &applications, &workers), wake).await;
        Ok(Snapshot { at, master, applications, drivers, workers, doubt })
    }
}

async fn get(
    connection: &mut dyn Connection,
    path: &str,
    deadline: Instant,
) -> Result<hyper::body::Bytes, Explanation> {
    let time = deadline.saturating_duration_since(Instant::now());
    connection.fetch(Method::GET, path, REPLY_LIMIT, time).await.map_err(|error| match error {
        http::Error::Unreachable(_) => {
            tracing::debug!(%error, "the master is unreachable");
            Reason::MasterUnreachable.because(
                "cannot connect to port 8080 of the master's pod: check its log and the NetworkPolicies; \
                 an operator outside the pod network needs --reach port-forward",
            )
        }
        http::Error::Slow => {
            Reason::MasterSlow.because(format!("the master took over {PATIENCE:?} to answer"))
        }
        other => Reason::BadReply.because(other.to_string()),
    })
}

/// Fills `pages` as far as it gets.
async fn read_applications(
    connection: &mut dyn Connection,
    master: &Master,
    deadline: Instant,
    pages: &mut BTreeMap<String, application::Page>,
) -> Result<(), Explanation> {
    let mut outcome = Ok(());
    for application in master.applications.iter().take(MOST_APPLICATIONS) {
        if !is_plain_id(&application.id) {
            outcome =
                Err(Reason::BadReply.because("an application's ID has characters that Spark's own do not"));
            continue;
        }
        let reply = get(connection, &format!("/app/?appId={}", application.id), deadline).await?;
        match application::Page::parse(&reply) {
            Ok(page) => drop(pages.insert(application.id.clone(), page)),
            Err(error) => outcome = Err(Reason::BadReply.because(error.to_string())),
        }
    }
    outcome
}

/// The pages of those workers that answer in time, without the executors of finished applications.
async fn read_workers(hosts: Vec<(IpAddr, Arc<dyn Host>)>, master: &Master) -> Vec<(IpAddr, worker::Page)> {
    let read = |(ip, mut connection): (IpAddr, Box<dyn Connection>)| async move {
        let reply = connection.fetch(Method::GET, "/json/", REPLY_LIMIT, WORKER_PATIENCE).await.ok()?;
        let mut page = worker::Page::parse(&reply).ok()?;
        page.finished
            .retain(|executor| master.applications.iter().any(|live| live.id == executor.application));
        Some((ip, page))
    };
    let reads: Vec<_> =
        hosts.into_iter().map(|(ip, host)| read((ip, host.connect(WORKER_UI_PORT)))).collect();
    let pages = futures::stream::iter(reads).buffer_unordered(WORKERS_AT_ONCE);
    pages.take_until(tokio::time::sleep(WORKER_PATIENCE)).filter_map(std::future::ready).collect().await
}

fn questions<'a>(
    master: &'a Master,
    applications: &BTreeMap<String, application::Page>,
    workers: &BTreeMap<IpAddr, worker::Page>,
) -> BTreeMap<&'a str, Questions> {
    let about = |id: &str| {
        let Some(page) = applications.get(id) else { return Questions::default() };
        let mut departed = BTreeSet::new();
        for (ip, worker) in workers {
            let finished = worker.finished.iter().filter(|gone| gone.application == id).map(|gone| gone.id);
            let removed =
                page.removed.iter().filter(|gone| gone.worker == worker.id).map(|gone| gone.executor);
            departed.extend(finished.chain(removed).map(|number| (number, *ip)));
        }
        Questions { size: page.is_short(), tasks: page.is_uncapped(), departed }
    };
    master.applications.iter().map(|application| (application.id.as_str(), about(&application.id))).collect()
}

/// Has the master mark the worker at `host` as `DECOMMISSIONED`, so that it places nothing more there.
/// There is no undo.
pub async fn fence(master: &dyn Host, host: IpAddr) -> Result<(), http::Error> {
    let path = match host {
        IpAddr::V4(host) => format!("/workers/kill/?host={host}"),
        IpAddr::V6(host) => format!("/workers/kill/?host=%5B{host}%5D"),
    };
    master.connect(MASTER_UI_PORT).fetch(Method::POST, &path, REPLY_LIMIT, PATIENCE).await.map(drop)
}
