//! Reads the master's page for each application, so that one which cannot be read hides no other.

use std::collections::BTreeMap;
use std::time::Duration;

use tidepool_api::reason::{Explanation, Reason};
use tidepool_common::backoff::Backoff;
use tidepool_wire::Id;
use tokio::time::Instant;

use super::application::Page;
use super::master::Master;
use super::poller::get;
use crate::runtime::spark::Connection;

const MOST_APPLICATIONS: usize = 500;
/// For a page that used up the time of a whole snapshot.
const SLOW_RETRY: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(60));

#[derive(Default)]
pub struct Pages {
    /// The applications whose page failed the last time, and when to try again.
    troubled: BTreeMap<String, (Instant, Backoff)>,
}

#[derive(Default)]
pub struct Read {
    pub pages: BTreeMap<String, Page>,
    pub doubt: Option<Explanation>,
}

impl Pages {
    /// The first failure of a page may be the master's, and casts doubt on the snapshot. After that the page is
    /// read last, and its failure is its own.
    pub async fn read(
        &mut self,
        connection: &mut dyn Connection,
        master: &Master,
        deadline: Instant,
    ) -> Read {
        let mut read = Read::default();
        let mut ids: Vec<_> =
            master.applications.iter().take(MOST_APPLICATIONS).map(|application| &application.id).collect();
        self.troubled.retain(|id, _| ids.contains(&id));
        ids.sort_by_key(|id| self.troubled.get(*id).map(|(retry_at, _)| *retry_at));
        for id in ids.into_iter().filter(|id| Id::is_valid(id)) {
            let trouble = self.troubled.get(id).copied();
            if trouble.is_some_and(|(retry_at, _)| Instant::now() < retry_at) {
                continue;
            }
            let page = get(connection, &format!("/app/?appId={id}"), deadline).await.and_then(|reply| {
                Page::parse(&reply).map_err(|error| Reason::BadReply.because(error.to_string()))
            });
            let why = match page {
                Ok(page) => {
                    self.troubled.remove(id);
                    read.pages.insert(id.clone(), page);
                    continue;
                }
                Err(why) => why,
            };
            let is_slow = why.reason == Reason::MasterSlow;
            let mut backoff = trouble.map(|(_, backoff)| backoff).unwrap_or_default();
            let pause = if is_slow { backoff.next(SLOW_RETRY.0, SLOW_RETRY.1) } else { Duration::ZERO };
            self.troubled.insert(id.clone(), (Instant::now() + pause, backoff));
            read.doubt = read.doubt.or(trouble.is_none().then_some(why));
            if is_slow {
                break;
            }
        }
        // It is also why such a master is slow.
        if master.applications.len() > MOST_APPLICATIONS {
            let message =
                format!("only the first {MOST_APPLICATIONS} applications are read: split the cluster");
            read.doubt = Some(Reason::TooManyApplications.because(message));
        }
        read
    }
}
