//! Spark Connect's door: it relays calls, holds them while the server wakes, and tidies up after clients.
//!
//! ```text
//! caller.rs     one client's connection, and when it is closed
//! relay.rs      one call, from the token's check to the end of its reply
//! protocol.rs   the few fields of Spark Connect's messages that the gateway reads or writes
//! sessions.rs   which sessions are idle, and which queries have lost their client
//! janitor.rs    ends those on the server
//! ```

mod caller;
mod janitor;
mod link;
mod protocol;
mod relay;
mod sessions;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::serve::Listener;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidepool_common::lock;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::caller::Caller;
use self::sessions::ConnectionId;
pub use self::sessions::Sessions;
use super::Gateway;
use crate::listener::Origin;

/// How many connections may have made a call with the right token.
const MOST_CONNECTIONS: usize = 1024;
/// How many may have yet to. Beyond this the oldest is closed, so that strangers cannot keep a client out.
const MOST_NEWCOMERS: usize = 1024;

/// What all connections share.
struct Door {
    gateway: Arc<Gateway>,
    /// The Connect server's `host:port`.
    server: String,
    places: Arc<Semaphore>,
    /// The connections that have no place, oldest first, each with the means to close it.
    newcomers: Mutex<BTreeMap<ConnectionId, CancellationToken>>,
}

impl Door {
    /// Returns a token that is cancelled when this connection has to make room for a newer one.
    fn add_newcomer(&self, id: ConnectionId) -> CancellationToken {
        let mut newcomers = lock(&self.newcomers);
        if newcomers.len() >= MOST_NEWCOMERS
            && let Some((_, oldest)) = newcomers.pop_first()
        {
            oldest.cancel();
        }
        newcomers.entry(id).or_default().clone()
    }
}

pub async fn serve(mut listener: TcpListener, gateway: Arc<Gateway>, server: String) {
    raise_open_file_limit();
    let door = Arc::new(Door {
        gateway,
        server,
        places: Arc::new(Semaphore::new(MOST_CONNECTIONS)),
        newcomers: Mutex::default(),
    });
    let _janitor = AbortOnDropHandle::new(tokio::spawn(janitor::run(door.clone())));
    let callers = TaskTracker::new();
    for id in (0..).map(ConnectionId) {
        let accepted = door.gateway.stop.run_until_cancelled(Listener::accept(&mut listener)).await;
        let Some((stream, _)) = accepted else { break };
        let eviction = door.add_newcomer(id);
        let caller = Arc::new(Caller::new(door.clone(), id, Origin::of(&stream)));
        callers.spawn(eviction.run_until_cancelled_owned(caller.attend(stream)));
    }
    drop(listener);
    callers.close();
    callers.wait().await;
}

/// Some runtimes start a container with a soft limit of 1,024 files, which newcomers alone could use up.
fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
