//! One client's connection: its place among the others, and when it is closed.

use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::Result;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tidepool_common::lock;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::either::Either;

use super::link::{Link, tuned};
use super::sessions::ConnectionId;
use super::{Door, relay};
use crate::listener::Origin;

/// The time that a client has for its handshake, for its first call with the right token, and to hang up when asked to.
const GRACE: Duration = Duration::from_secs(10);
/// A gRPC client dials again by itself when it next has a call, so closing its connection costs it nothing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Caller {
    pub door: Arc<Door>,
    pub id: ConnectionId,
    pub origin: Origin,
    /// Each caller has its own, so that one which reads slowly stalls no other.
    pub link: Link,
    place: OnceLock<OwnedSemaphorePermit>,
    usage: Mutex<Usage>,
}

struct Usage {
    calls_in_flight: u32,
    last_call: Instant,
}

impl Caller {
    pub fn new(door: Arc<Door>, id: ConnectionId, origin: Origin) -> Self {
        let usage = Usage { calls_in_flight: 0, last_call: Instant::now() };
        Self { door, id, origin, link: Link::default(), place: OnceLock::new(), usage: Mutex::new(usage) }
    }

    /// Serves the connection until it ends.
    pub async fn attend(self: Arc<Self>, stream: TcpStream) -> Result<()> {
        let gateway = &self.door.gateway;
        let stream = tuned(stream)?;
        let stream = match gateway.secrets.acceptor()? {
            Some(tls) => Either::Left(Box::new(timeout(GRACE, tls.accept(stream)).await??)),
            None => Either::Right(stream),
        };
        let service = service_fn(|request| relay::answer(self.clone(), request));
        let connection = Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service);
        let mut connection = pin!(connection);
        tokio::select! {
            _ = connection.as_mut() => {
                lock(&gateway.sessions).disconnect(self.id, Instant::now());
                return Ok(());
            }
            () = gateway.stop.cancelled() => {}
            () = self.until(Self::is_unused) => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = connection => {}
            () = self.until(|caller| lock(&caller.usage).calls_in_flight == 0) => {}
        }
        Ok(())
    }

    /// Waits for at least [`GRACE`].
    async fn until(&self, holds: fn(&Self) -> bool) {
        sleep(GRACE).await;
        while !holds(self) {
            sleep(GRACE).await;
        }
    }

    /// A connection with an unfinished query is kept, because its end is how we learn that the client has died.
    fn is_unused(&self) -> bool {
        if self.place.get().is_none() {
            return true;
        }
        let is_idle = {
            let usage = lock(&self.usage);
            usage.calls_in_flight == 0 && usage.last_call.elapsed() >= IDLE_TIMEOUT
        };
        is_idle && !lock(&self.door.gateway.sessions).has_query_on(self.id)
    }

    /// Says whether it has a place, which it takes now if it has none and one is free.
    pub fn take_place(&self) -> bool {
        if self.place.get().is_some() {
            return true;
        }
        let Ok(place) = self.door.places.clone().try_acquire_owned() else { return false };
        self.place.get_or_init(|| place);
        lock(&self.door.newcomers).remove(&self.id);
        true
    }

    pub fn begin_call(&self) {
        lock(&self.usage).calls_in_flight += 1;
    }

    pub fn end_call(&self) {
        let mut usage = lock(&self.usage);
        usage.calls_in_flight -= 1;
        usage.last_call = Instant::now();
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        lock(&self.door.newcomers).remove(&self.id);
    }
}
