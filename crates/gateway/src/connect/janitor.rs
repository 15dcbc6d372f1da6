//! Ends idle sessions and the queries of dead clients, with calls of the gateway's own.
//!
//! These calls do not pass the gate, so they neither wake the server nor keep it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use tidepool_common::lock;
use tokio::time::{Instant, sleep, timeout};

use super::Door;
use super::link::Link;
use super::protocol::{self, Method, SERVICE};
use super::sessions::{Chore, SessionKey};
use crate::grpc::{self, Reply};

const PERIOD: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const CHORES_AT_ONCE: usize = 16;

struct Janitor {
    door: Arc<Door>,
    link: Link,
}

pub async fn run(door: Arc<Door>) {
    loop {
        sleep(PERIOD).await;
        let chores = take_chores(&door);
        // The link lasts for one round, so that none is left over from an earlier server.
        let janitor = Janitor { door: door.clone(), link: Link::default() };
        stream::iter(chores).for_each_concurrent(CHORES_AT_ONCE, |chore| janitor.carry_out(chore)).await;
    }
}

fn take_chores(door: &Door) -> Vec<Chore> {
    let (is_asleep, idle_timeout) = {
        let gate = lock(&door.gateway.gate);
        (gate.is_asleep(), gate.notice.session_timeout_seconds.map(Duration::from_secs))
    };
    let mut sessions = lock(&door.gateway.sessions);
    if is_asleep {
        sessions.clear();
    }
    sessions.take_chores(idle_timeout, Instant::now())
}

impl Janitor {
    async fn carry_out(&self, chore: Chore) {
        let done = match &chore {
            Chore::Expire(session) => self.expire(session).await,
            Chore::Release(session) => self.release(session).await,
            Chore::Interrupt { session, operation_id } => self.interrupt(session, operation_id).await,
        };
        if let Err(error) = done {
            tracing::warn!("{chore:?} failed: {error:#}");
        }
    }

    async fn expire(&self, session: &SessionKey) -> Result<()> {
        let sessions = &self.door.gateway.sessions;
        let body = match self.call(Method::ExecutePlan, protocol::list_streams(session)).await? {
            Reply::Ok(body) => body,
            // Most likely the session has ended already. If not, it is noted again at its next call.
            Reply::Error(message) => {
                lock(sessions).remove_if_due(session);
                anyhow::bail!("the server says {message:?}");
            }
        };
        let has_streams = protocol::has_streams(&grpc::messages(&body));
        if has_streams.context("the server did not list its streaming queries")? {
            return Ok(());
        }
        if !lock(sessions).remove_if_due(session) {
            return Ok(());
        }
        tracing::info!("ending the idle session {:?} of {:?}", session.id, session.user);
        self.call(Method::ReleaseSession, protocol::release_session(session)).await?.into_result()
    }

    /// It is tried again until the server has answered.
    async fn release(&self, session: &SessionKey) -> Result<()> {
        tracing::info!("ending the session of {:?}, which has ended", session.user);
        // A job that ends in good order drops what it has cached. Later jobs would be answered from that.
        if let Err(error) =
            self.call(Method::ExecutePlan, protocol::clear_cache(session)).await.and_then(Reply::into_result)
        {
            tracing::warn!("cannot clear the cache: {error:#}");
        }
        let reply = self.call(Method::ReleaseSession, protocol::release_session(session)).await?;
        lock(&self.door.gateway.sessions).note_release(session);
        reply.into_result()
    }

    /// The query is interrupted and not released. A client that came back to a released query would run it again,
    /// and one that had finished in the meantime would lose its result.
    async fn interrupt(&self, session: &SessionKey, operation_id: &str) -> Result<()> {
        tracing::info!(
            "interrupting the query {operation_id:?} of {:?}, whose client has gone",
            session.user
        );
        self.call(Method::Interrupt, protocol::interrupt(session, operation_id)).await?.into_result()
    }

    async fn call(&self, method: Method, message: Vec<u8>) -> Result<Reply> {
        let mut request = grpc::request(&format!("http://{}{SERVICE}{method}", self.door.server), &message)?;
        let gateway = &self.door.gateway;
        gateway.secrets.authorize(request.headers_mut(), gateway.token())?;
        let mut server = self.link.open(&self.door.server).await?;
        let call = async { Reply::read(server.send_request(request).await?).await };
        timeout(CALL_TIMEOUT, call).await.context("the server does not answer")?
    }
}
