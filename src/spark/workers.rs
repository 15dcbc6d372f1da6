//! Asks workers, and their agents, what the master cannot say.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use hyper::Method;
use hyper::body::Bytes;
use tidepool_api::names::{AGENT_PORT, WORKER_UI_PORT};
use tidepool_wire::agent::{BACKLOG_PATH, BLOCKS_PATH, Backlog, Blocks};
use tidepool_wire::http;
use tokio::time::Instant;

use super::application::{self, State};
use super::exit::Exit;
use super::master::{Master, WorkerStatus};
use super::poller::REPLY_LIMIT;
use super::worker::Page;
use crate::runtime::spark::Host;

const PAGE_TIMEOUT: Duration = Duration::from_secs(2);
/// Logs and disks can wait for the next snapshot, which must not grow old over them.
const SHORT_TIMEOUT: Duration = Duration::from_millis(500);
const AT_ONCE: usize = 32;
/// Files on an idle worker only ever go, so an old answer errs on the safe side.
const DISK_REPEAT: Duration = Duration::from_secs(3);
/// So many failures in a row are more than chance.
pub const FAILURES: usize = 2;

/// Our worker pod with that IP.
pub trait WorkerAt: Fn(IpAddr) -> Option<Arc<dyn Host>> {}
impl<F: Fn(IpAddr) -> Option<Arc<dyn Host>>> WorkerAt for F {}

#[derive(Default)]
pub struct Workers {
    /// Of workers that have been idle since, so that a cluster at rest asks only its master.
    idle: BTreeMap<IpAddr, (Page, Option<Disk>)>,
    /// By application, worker and executor.
    exits: BTreeMap<(String, String, u32), Exit>,
}

/// When the agent was asked, and what it said.
type Disk = (Instant, Option<Blocks>);

impl Workers {
    /// What was seen no longer holds, since a worker may have been busy unseen.
    pub fn take(&mut self) -> Self {
        Self { idle: std::mem::take(&mut self.idle), exits: self.exits.clone() }
    }

    /// The pages and disks of those workers that might be stopped. The `inherited` ones registered with an earlier
    /// master.
    pub async fn read(
        &mut self,
        master: &Master,
        worker_at: &impl WorkerAt,
        inherited: &[IpAddr],
    ) -> (BTreeMap<IpAddr, Page>, BTreeMap<IpAddr, Blocks>) {
        // An idle worker's own page names the shuffle files that a restarted master has forgotten.
        let any_files = !master.applications.is_empty();
        let idle = master.alive().filter(|worker| any_files && worker.cores_used == 0);
        let idle: BTreeMap<_, _> = idle.filter_map(|worker| Some((worker.host?, &worker.id))).collect();
        let mut seen = std::mem::take(&mut self.idle);
        seen.retain(|ip, (page, _)| idle.get(ip) == Some(&&page.id) && page.is_empty());
        let fenced =
            master.workers.iter().filter(|w| w.state == WorkerStatus::Decommissioned).filter_map(|w| w.host);
        let unlisted = inherited.iter().filter(|ip| !master.not_dead().any(|w| w.host == Some(**ip)));
        let unread = fenced.chain(idle.keys().chain(unlisted).copied()).filter(|ip| !seen.contains_key(ip));
        let unread = unread.filter_map(|ip| Some((ip, worker_at(ip)?, "/json/".to_owned()))).collect();
        for (ip, reply) in ask(unread, WORKER_UI_PORT, PAGE_TIMEOUT).await {
            seen.extend(Page::parse(&reply).map(|page| (ip, (page, None))));
        }

        let now = Instant::now();
        let mut due = Vec::new();
        for (ip, (page, disk)) in &mut seen {
            page.finished.retain(|gone| master.applications.iter().any(|live| live.id == gone.application));
            let is_settled = |(at, blocks): Disk| blocks == Some(Blocks::default()) || now - at < DISK_REPEAT;
            if page.is_empty() && !page.finished.is_empty() && !disk.is_some_and(is_settled) {
                *disk = Some((now, disk.and_then(|(_, blocks)| blocks)));
                due.extend(worker_at(*ip).map(|host| (*ip, host, BLOCKS_PATH.to_owned())));
            }
        }
        for (ip, reply) in ask(due, AGENT_PORT, SHORT_TIMEOUT).await {
            seen.entry(ip).and_modify(|(_, disk)| *disk = Some((now, serde_json::from_slice(&reply).ok())));
        }
        let disks = seen.iter().filter_map(|(ip, (_, disk))| Some((*ip, disk.as_ref()?.1?))).collect();
        let pages = seen.iter().map(|(ip, (page, _))| (*ip, page.clone())).collect();
        seen.retain(|ip, _| idle.contains_key(ip));
        self.idle = seen;
        (pages, disks)
    }

    /// Fills in how the last executors of each application ended, from their logs.
    pub async fn explain(
        &mut self,
        master: &Master,
        worker_at: &impl WorkerAt,
        applications: &mut BTreeMap<String, application::Page>,
    ) {
        let mut last = Vec::new();
        for (id, page) in applications {
            let ended =
                page.executors.iter_mut().rev().filter(|row| row.state != State::Granted).take(FAILURES);
            let exited = ended.filter(|row| row.state == State::Exited(None));
            last.extend(exited.map(|row| ((id.clone(), row.worker.clone(), row.id), row)));
        }
        self.exits.retain(|known, _| last.iter().any(|(key, _)| key == known));
        let unread = last.iter().filter(|(key, _)| !self.exits.contains_key(key)).filter_map(|(key, row)| {
            let host = worker_at(master.not_dead().find(|worker| worker.id == row.worker)?.host?)?;
            let path = format!("/log/?appId={}&executorId={}&logType=stderr&byteLength=32768", key.0, row.id);
            Some((key.clone(), host, path))
        });
        let logs = ask(unread.collect(), WORKER_UI_PORT, SHORT_TIMEOUT).await;
        self.exits.extend(logs.into_iter().map(|(key, log)| (key, Exit::of(&log))));
        for (key, row) in last {
            row.state = State::Exited(self.exits.get(&key).cloned());
        }
    }
}

/// Those of the fenced and empty workers whose agents have nothing left to ship. `pages` were read before.
pub async fn shipped(
    master: &Master,
    pages: &BTreeMap<IpAddr, Page>,
    worker_at: &impl WorkerAt,
) -> BTreeSet<IpAddr> {
    let fenced = master.workers.iter().filter(|worker| worker.state == WorkerStatus::Decommissioned);
    let empty =
        fenced.filter_map(|worker| worker.host).filter(|ip| pages.get(ip).is_some_and(Page::is_empty));
    let questions = empty.filter_map(|ip| Some((ip, worker_at(ip)?, BACKLOG_PATH.to_owned()))).collect();
    let replies = try_to_ask(questions, AGENT_PORT, SHORT_TIMEOUT).await;
    replies.into_iter().filter(|(_, reply)| has_shipped(reply)).map(|(ip, _)| ip).collect()
}

fn has_shipped(reply: &Result<Bytes, http::Error>) -> bool {
    match reply {
        Ok(reply) => {
            serde_json::from_slice::<Backlog>(reply).is_ok_and(|backlog| !backlog.has_unshipped_output)
        }
        // An agent of an earlier release cannot say, however long we wait.
        Err(error) => *error == http::Error::Status(404),
    }
}

/// The successful replies that come in time.
async fn ask<K>(questions: Vec<(K, Arc<dyn Host>, String)>, port: u16, time: Duration) -> Vec<(K, Bytes)> {
    let replies = try_to_ask(questions, port, time).await;
    replies.into_iter().filter_map(|(key, reply)| Some((key, reply.ok()?))).collect()
}

async fn try_to_ask<K>(
    questions: Vec<(K, Arc<dyn Host>, String)>,
    port: u16,
    time: Duration,
) -> Vec<(K, Result<Bytes, http::Error>)> {
    if questions.is_empty() {
        return Vec::new();
    }
    let mut replies = Vec::new();
    for (key, host, path) in questions {
        let mut connection = host.connect(port);
        replies.push(async move { (key, connection.fetch(Method::GET, &path, REPLY_LIMIT, time).await) });
    }
    let replies = futures::stream::iter(replies).buffer_unordered(AT_ONCE);
    Box::pin(replies.take_until(tokio::time::sleep(time)).collect()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_that_does_not_answer_has_not_shipped_unless_it_is_too_old_to_say() {
        for (reply, expected) in [
            (Ok(r#"{"hasUnshippedOutput": false}"#), true),
            (Ok(r#"{"hasUnshippedOutput": true}"#), false),
            (Err(http::Error::Slow), false),
            (Err(http::Error::Status(404)), true),
        ] {
            assert_eq!(has_shipped(&reply.clone().map(Bytes::from)), expected, "{reply:?}");
        }
    }
}
