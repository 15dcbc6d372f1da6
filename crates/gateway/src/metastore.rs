//! Tells drivers where the Cluster's metastore is, and the operator that it is wanted. No call to it passes through here.
//! Of a metastore that runs elsewhere, it only checks that it takes connections.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use hyper::{HeaderMap, StatusCode};
use tidepool_common::lock;
use tidepool_wire::exchange::MetastoreNotice;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::Gateway;
use crate::keys::NO_KEY;
use crate::wake::Wish;

const CHECK_PERIOD: Duration = Duration::from_secs(20);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args, Default)]
#[group(id = "metastore")]
pub struct Options {
    /// Tell drivers on this port where the Cluster's own metastore is
    #[arg(long, value_name = "PORT")]
    pub metastore_port: Option<u16>,
    /// Check that one of these metastores takes connections
    #[arg(long, value_name = "HOST:PORT")]
    pub external_metastore: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Watch {
    pub wish: Wish,
    fault: Mutex<Option<String>>,
}

impl Watch {
    pub fn fault(&self) -> Option<String> {
        lock(&self.fault).clone()
    }
}

pub(crate) fn router(gateway: Arc<Gateway>) -> Router {
    Router::new().route("/", get(locate)).with_state(gateway)
}

async fn locate(State(gateway): State<Arc<Gateway>>, headers: HeaderMap) -> (StatusCode, String) {
    if gateway.keys.as_ref().is_some_and(|keys| !keys.may_use_metastore(&headers)) {
        return (StatusCode::FORBIDDEN, NO_KEY.into());
    }
    gateway.metastore.wish.make();
    gateway.attention.notify_waiters();
    answer(lock(&gateway.gate).notice.metastore.clone())
}

/// The guard's `MetastoreTunnel` reads these.
fn answer(notice: Option<MetastoreNotice>) -> (StatusCode, String) {
    match notice {
        Some(MetastoreNotice { address: Some(address), .. }) => (StatusCode::OK, address),
        Some(MetastoreNotice { why, has_failed: true, .. }) => (StatusCode::CONFLICT, why),
        Some(MetastoreNotice { why, .. }) => (StatusCode::SERVICE_UNAVAILABLE, why),
        None => (StatusCode::SERVICE_UNAVAILABLE, "the gateway has not heard from the operator".into()),
    }
}

pub(crate) async fn keep_checking(gateway: Arc<Gateway>, servers: Vec<String>) {
    loop {
        let fault = unreachable(&servers).await;
        if std::mem::replace(&mut *lock(&gateway.metastore.fault), fault.clone()) != fault {
            gateway.attention.notify_waiters();
        }
        sleep(CHECK_PERIOD).await;
    }
}

/// `None` if any of them answers, since a client tries them all.
async fn unreachable(servers: &[String]) -> Option<String> {
    let mut faults = Vec::new();
    for server in servers {
        faults.push(match timeout(CHECK_TIMEOUT, TcpStream::connect(server)).await {
            Ok(Ok(_)) => return None,
            Ok(Err(error)) => format!("{server}: {error}"),
            Err(_) => format!("{server}: no answer in {CHECK_TIMEOUT:?}"),
        });
    }
    Some(faults.join("; "))
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn a_metastore_is_unreachable_only_if_all_of_its_servers_are() {
        let up = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let down = TcpSocket::new_v4().unwrap();
        down.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let servers = [down.local_addr(), up.local_addr()].map(|address| address.unwrap().to_string());
        assert_eq!(unreachable(&servers).await, None);
        assert!(
            unreachable(&servers[..1])
                .await
                .unwrap()
                .starts_with(&format!("{}: Connection refused", servers[0]))
        );
    }
}
