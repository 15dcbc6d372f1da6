//! A mock of the little that `submit` asks of an API server: one Application, and its driver's pod and log.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures::stream;
use serde_json::{Value, json};
use tidepool_testkit::merged;
use tokio::sync::watch;

#[derive(Default)]
pub struct World {
    pub application: Option<Value>,
    /// The driver's output.
    pub lines: Vec<String>,
    pub has_ended: bool,
    pub deletes: u32,
    pub log_reads: u32,
    pub watches: u32,
    /// Raising this makes the open streams silent for ever, without closing them.
    pub network: u32,
}

impl World {
    pub fn edit(&mut self, patch: Value) {
        self.application = self.application.take().map(|application| merged(application, patch));
    }

    /// Ends the driver, and does at once what the operator does about a `ttl` of a second.
    pub fn end(&mut self, phase: &str, exit_code: i32) {
        self.has_ended = true;
        self.edit(json!({"status": {"phase": phase, "endedAttempts": 1, "exitCode": exit_code}}));
        self.expire();
    }

    fn expire(&mut self) {
        self.application.take_if(|application| self.has_ended && application["spec"]["ttl"] == "1s");
    }
}

pub type Shared = watch::Sender<World>;

pub async fn serve(world: Shared) -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer).with_state(world)).into_future());
    address
}

async fn answer(
    State(shared): State<Shared>,
    method: Method,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
    body: Bytes,
) -> Response {
    let last_segment = uri.path().rsplit('/').next().unwrap();
    if query.contains_key("watch") {
        shared.send_modify(|world| world.watches += 1);
        return changes(&shared);
    }
    if last_segment == "log" {
        shared.send_modify(|world| world.log_reads += 1);
        return log(&shared);
    }
    let mut reply = None;
    shared.send_modify(|world| {
        reply = match method {
            Method::POST => {
                world.application = serde_json::from_slice(&body).ok();
                let status = json!({"phase": "Running", "attempt": 1});
                world.edit(json!({"metadata": {"uid": "u", "resourceVersion": "1"}, "status": status}));
                world.application.clone()
            }
            Method::PATCH => {
                world.edit(serde_json::from_slice(&body).unwrap());
                let patched = world.application.clone();
                world.expire();
                patched
            }
            Method::DELETE => {
                world.deletes += 1;
                world.application.take()
            }
            _ if last_segment == "applications" => {
                let items = Vec::from_iter(world.application.clone());
                Some(json!({"metadata": {"resourceVersion": "1"}, "items": items}))
            }
            _ => world.application.as_ref().map(|_| pod(world.has_ended)),
        };
    });
    reply.map_or_else(not_found, |object| Json(object).into_response())
}

fn not_found() -> Response {
    let status = json!({"status": "Failure", "code": 404, "reason": "NotFound", "message": "not found"});
    (StatusCode::NOT_FOUND, Json(status)).into_response()
}

fn pod(has_ended: bool) -> Value {
    let state = if has_ended { json!({"terminated": {"exitCode": 0}}) } else { json!({"running": {}}) };
    json!({
        "metadata": {"name": "driver", "annotations": {"tidepool.dev/attempt": "1"}},
        "spec": {"containers": []},
        "status": {"containerStatuses": [{"name": "spark", "state": state}]},
    })
}

/// A stream that asks `next` for more whenever the world changes. It ends when `next` gives nothing.
fn streamed(shared: &Shared, next: impl FnMut(&World) -> Option<String> + Send + 'static) -> Response {
    let network = shared.borrow().network;
    let chunks = stream::unfold((shared.subscribe(), next), move |(mut world, mut next)| async move {
        loop {
            let is_connected = world.borrow_and_update().network == network;
            let chunk = if is_connected { next(&world.borrow())? } else { String::new() };
            if !chunk.is_empty() {
                return Some((Ok::<_, Infallible>(chunk), (world, next)));
            }
            world.changed().await.ok()?;
        }
    });
    Body::from_stream(chunks).into_response()
}

fn changes(shared: &Shared) -> Response {
    let mut sent = None;
    streamed(shared, move |world| {
        if sent.as_ref() == Some(&world.application) {
            return Some(String::new());
        }
        sent = Some(world.application.clone());
        let event = match &world.application {
            Some(application) => json!({"type": "MODIFIED", "object": application}),
            // The client has to list again, and so does not learn how the Application ended.
            None => {
                json!({"type": "ERROR", "object": {"status": "Failure", "code": 410, "reason": "Expired"}})
            }
        };
        Some(format!("{event}\n"))
    })
}

fn log(shared: &Shared) -> Response {
    if shared.borrow().application.is_none() {
        return not_found();
    }
    let mut sent = 0;
    streamed(shared, move |world| {
        let Some(line) = world.lines.get(sent) else { return (!world.has_ended).then(String::new) };
        sent += 1;
        Some(format!("2027-01-01T00:00:00.{sent:09}Z {line}\n"))
    })
}
