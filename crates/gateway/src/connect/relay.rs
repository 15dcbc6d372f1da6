//! One call, from the check of its token to the end of its reply.

use std::convert::Infallible;
use std::error::Error;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use http_body_util::BodyExt;
use hyper::body::{Bytes, Frame, Incoming};
use hyper::client::conn::http2::SendRequest;
use hyper::{Request, Response};
use tidepool_common::lock;
use tidepool_wire::exchange::Outcome;
use tokio::time::{Instant, sleep};

use super::MOST_CONNECTIONS;
use super::caller::Caller;
use super::protocol::{Method, RequestScanner, SERVICE};
use super::sessions::SessionKey;
use crate::Gateway;
use crate::grpc::{self, Code};
use crate::listener::Origin;

const MOST_HELD: u32 = 128;
/// Long enough for a new node and its image.
const LONGEST_HOLD: Duration = Duration::from_secs(300);
const REDIAL: Duration = Duration::from_millis(200);
const IN_DOUBT: &str = "What was running may or may not have taken effect: check before you run it again";

/// The gateway's own answer to a call.
struct Refusal {
    outcome: Outcome,
    code: Code,
    message: String,
}

impl Refusal {
    fn unauthenticated(message: String) -> Self {
        Self { outcome: Outcome::Unauthenticated, code: Code::Unauthenticated, message }
    }

    fn over_limit(message: String) -> Self {
        Self { outcome: Outcome::OverLimit, code: Code::ResourceExhausted, message }
    }

    fn no_server(code: Code, message: String) -> Self {
        Self { outcome: Outcome::NoServer, code, message }
    }

    /// No client retries `ABORTED`, so none runs a write twice.
    fn server_lost() -> Self {
        let message =
            format!("the Connect server of this session has gone, so make a new session. {IN_DOUBT}");
        Self { outcome: Outcome::ServerLost, code: Code::Aborted, message }
    }

    /// For a call that broke off on its way to the server or back. If only its own stream was reset, the server and
    /// the session are still there.
    fn broken(error: &hyper::Error) -> Self {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
        match cause.filter(|cause| cause.is_reset()) {
            Some(reset) => {
                let message = format!("the Connect server broke this call off ({reset}). {IN_DOUBT}");
                Self { message, ..Self::server_lost() }
            }
            None => Self::server_lost(),
        }
    }
}

pub async fn answer(caller: Arc<Caller>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let path = request.uri().path();
    if path == "/grpc.health.v1.Health/Check" {
        return Ok(grpc::serving());
    }
    let Some(name) = path.strip_prefix(SERVICE) else {
        return Ok(Code::Unimplemented.reply("only Spark Connect is served"));
    };
    let method = name.parse().unwrap_or(Method::Other);
    let (outcome, reply) = match relay(&caller, method, request).await {
        Ok(reply) => (Outcome::Relayed, reply),
        Err(refusal) => (refusal.outcome, refusal.code.reply(&refusal.message)),
    };
    lock(&caller.door.gateway.gate).count(outcome);
    Ok(reply)
}

async fn relay(
    caller: &Arc<Caller>,
    method: Method,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Refusal> {
    let gateway = &caller.door.gateway;
    let unreadable = |fault: anyhow::Error| Refusal::unauthenticated(format!("{fault:#}"));
    if caller.origin == Origin::Network
        && !gateway.secrets.admits(request.headers(), gateway.token()).map_err(unreadable)?
    {
        let message = "the token is wrong or missing: take SPARK_REMOTE from the Secret <cluster>-client, or run \
                       `tidepool connect`";
        return Err(Refusal::unauthenticated(message.into()));
    }
    gateway.secrets.authorize(request.headers_mut(), gateway.token()).map_err(unreadable)?;
    if !caller.take_place() {
        return Err(Refusal::over_limit(format!(
            "the gateway has its limit of {MOST_CONNECTIONS} connections: stop sessions that are not in use"
        )));
    }
    let call = Arc::new(Call::new(caller.clone()));
    let mut server = call.reach_server(method).await?;
    let request = request.map(|body| call.clone().watch_request(method, body));
    let reply = server.send_request(request).await.map_err(|error| Refusal::broken(&error))?;
    // On hearing this, a client runs its command again, which an earlier server may have run too.
    let error = reply.headers().get(grpc::MESSAGE).and_then(|message| message.to_str().ok());
    if method == Method::ReattachExecute && error.is_some_and(|error| error.contains("SESSION_NOT_FOUND")) {
        return Err(Refusal::server_lost());
    }
    Ok(reply.map(|body| Body::new(Relayed { body: Some(body), call })))
}

/// Counts as in flight for as long as it lives: at the gate, on its connection and in its session.
struct Call {
    caller: Arc<Caller>,
    /// Known once its request has passed.
    session: OnceLock<SessionKey>,
}

impl Call {
    fn new(caller: Arc<Caller>) -> Self {
        lock(&caller.door.gateway.gate).enter();
        caller.begin_call();
        Self { caller, session: OnceLock::new() }
    }

    fn gateway(&self) -> &Gateway {
        &self.caller.door.gateway
    }

    /// Waits for a server if the call is one that wakes it. The gate cannot close meanwhile.
    async fn reach_server(&self, method: Method) -> Result<SendRequest<Body>, Refusal> {
        let gateway = self.gateway();
        let deadline = Instant::now() + LONGEST_HOLD;
        let mut hold = None;
        loop {
            let is_open = lock(&gateway.gate).activity.closed.is_none();
            if is_open && let Ok(server) = self.caller.link.open(&self.caller.door.server).await {
                return Ok(server);
            }
            self.check_worth_waiting(method, deadline)?;
            if hold.is_none() {
                hold = Some(Hold::take(gateway)?);
            }
            sleep(REDIAL).await;
        }
    }

    fn check_worth_waiting(&self, method: Method, deadline: Instant) -> Result<(), Refusal> {
        let gate = lock(&self.gateway().gate);
        if method.is_follow_up() && gate.is_asleep() {
            return Err(Refusal::server_lost());
        }
        if method.is_follow_up() || self.gateway().stop.is_cancelled() {
            return Err(Refusal::no_server(Code::Unavailable, "the Connect server does not answer".into()));
        }
        if let Some(refusal) = &gate.notice.refusal {
            return Err(Refusal::no_server(Code::FailedPrecondition, refusal.clone()));
        }
        if Instant::now() >= deadline {
            let delay =
                gate.notice.delay.as_deref().unwrap_or("see `tidepool status`, and that the operator runs");
            // Newer clients take DEADLINE_EXCEEDED for their own deadline: they reattach, and drop the message.
            let message = format!("no Connect server answered in {LONGEST_HOLD:?}: {delay}");
            return Err(Refusal::no_server(Code::FailedPrecondition, message));
        }
        Ok(())
    }

    /// Passes the request on as it comes, and notes which session and query it is about.
    fn watch_request(self: Arc<Self>, method: Method, body: Incoming) -> Body {
        let mut scanner = RequestScanner::new(method);
        Body::new(body.map_frame(move |frame| {
            if let Some(bytes) = frame.data_ref()
                && let Some(subject) = scanner.feed(bytes)
                && lock(&self.gateway().sessions).enter(&subject, self.caller.id, Instant::now())
            {
                self.session.get_or_init(|| subject.session);
            }
            frame
        }))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let now = Instant::now();
        if let Some(session) = self.session.get() {
            lock(&self.gateway().sessions).leave(session, now);
        }
        self.caller.end_call();
        lock(&self.gateway().gate).leave(now);
    }
}

/// Counts as a call that waits for a server, for as long as it lives. That count is what wakes one.
struct Hold<'a>(&'a Gateway);

impl<'a> Hold<'a> {
    fn take(gateway: &'a Gateway) -> Result<Self, Refusal> {
        let mut gate = lock(&gateway.gate);
        if gate.activity.held >= MOST_HELD {
            return Err(Refusal::over_limit(format!(
                "{MOST_HELD} calls wait for the Connect server already: try again once it is awake"
            )));
        }
        gate.activity.held += 1;
        gateway.attention.notify_waiters();
        Ok(Self(gateway))
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        lock(&self.0.gate).activity.held -= 1;
    }
}

/// The server's reply. If that breaks off, it ends in a status that no client retries.
struct Relayed {
    body: Option<Incoming>,
    call: Arc<Call>,
}

impl hyper::body::Body for Relayed {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = match ready!(Pin::new(body).poll_frame(context)) {
            None => return Poll::Ready(None),
            Some(Ok(frame)) => frame,
            Some(Err(error)) => {
                let refusal = Refusal::broken(&error);
                self.body = None;
                lock(&self.call.gateway().gate).count(refusal.outcome);
                Frame::trailers(refusal.code.trailers(&refusal.message))
            }
        };
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }
}
