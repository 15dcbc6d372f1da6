//! Stands between one operator and the API server, to record its requests and to spoil them.

use super::state::{Shared, State, next_address};
use axum::body::{Body, Bytes};
use axum::response::Response;
use futures::{StreamExt, stream};
use kube::Client;
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::net::TcpListener;
use tokio::sync::watch;

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub method: String,
    pub path: String,
    pub status: u16,
}

/// Which requests the proxy turns down itself, and those that it has.
#[derive(Default)]
struct Refusals {
    throttled: Option<(&'static str, Duration)>,
    dry_runs: bool,
    made: Vec<Request>,
}

impl Refusals {
    fn answer(&self, path: &str, is_dry_run: bool) -> Option<Response> {
        let response = match self.throttled {
            Some((part, pause)) if path.contains(part) => Response::builder()
                .status(429)
                .header("retry-after", pause.as_secs())
                .header("content-type", "text/plain; charset=utf-8")
                .body("Too many requests, please try again later.\n".into()),
            _ if is_dry_run && self.dry_runs => {
                let status = json!({
                    "kind": "Status", "status": "Failure", "code": 500, "reason": "InternalError",
                    "message": "Internal error occurred: the proxy fails dry runs",
                });
                Response::builder().status(500).body(status.to_string().into())
            }
            _ => return None,
        };
        Some(response.expect("a valid status"))
    }
}

#[derive(Clone)]
pub struct Proxy {
    pub address: SocketAddr,
    client: Client,
    writes: Arc<Shared<Vec<Request>>>,
    hidden: Arc<Shared<Option<String>>>,
    refusals: Arc<Shared<Refusals>>,
    default_class: Arc<Shared<Option<String>>>,
    pod_watches_stalled: watch::Sender<bool>,
    withheld: watch::Sender<Option<&'static str>>,
}

impl Proxy {
    pub(super) async fn start(client: Client, state: &State) -> Self {
        let listener = TcpListener::bind((next_address(), 0)).await.expect("a local address");
        let proxy = Self {
            address: listener.local_addr().expect("a bound socket"),
            client,
            writes: Arc::default(),
            hidden: Arc::default(),
            refusals: Arc::default(),
            default_class: Arc::default(),
            pod_watches_stalled: watch::Sender::default(),
            withheld: watch::Sender::default(),
        };
        let own = proxy.clone();
        let router = axum::Router::new().fallback(move |request| own.clone().forward(request));
        state.spawn(async move { axum::serve(listener, router).await.expect("serving never fails") });
        proxy
    }

    /// While set, watches of pods stay open and deliver nothing. Afterwards they catch up.
    pub fn stall_pod_watches(&self, stalled: bool) {
        self.pod_watches_stalled.send_replace(stalled);
    }

    /// While set, requests with this in their path get no answer. All others pass.
    pub fn withhold(&self, part: Option<&'static str>) {
        self.withheld.send_replace(part);
    }

    /// Answers 404 below this path, as an API server does for a kind that it does not know.
    pub fn hide(&self, prefix: &str) {
        self.hidden.with(|hidden| *hidden = Some(prefix.to_owned()));
    }

    /// While set, requests with this in their path are told to retry after this long, as by priority and fairness.
    pub fn throttle(&self, part_and_pause: Option<(&'static str, Duration)>) {
        self.refusals.with(|refusals| refusals.throttled = part_and_pause);
    }

    /// While set, dry runs get a 500.
    pub fn fail_dry_runs(&self, fail: bool) {
        self.refusals.with(|refusals| refusals.dry_runs = fail);
    }

    /// Every request so far that was throttled, or failed as a dry run.
    pub fn refused(&self) -> Vec<Request> {
        self.refusals.with(|refusals| refusals.made.clone())
    }

    /// Every attempted write so far, other than to a lease.
    pub fn writes(&self) -> Vec<Request> {
        self.writes.with(|writes| writes.clone())
    }

    /// The attempts to create or delete pods, as `method` says.
    pub fn pod_writes(&self, method: &str) -> Vec<Request> {
        self.writes()
            .into_iter()
            .filter(|write| write.method == method && write.path.contains("/pods"))
            .collect()
    }

    /// Gives the operator's claims this class if they name none, as the API server does with a default StorageClass.
    /// A real default would reach into every other world.
    pub fn default_storage_class(&self, class: &str) {
        self.default_class.with(|default| *default = Some(class.into()));
    }

    fn with_default_class(&self, body: Bytes) -> Bytes {
        let Some(class) = self.default_class.with(|class| class.clone()) else { return body };
        let mut object: Value = serde_json::from_slice(&body).unwrap_or_default();
        if object["kind"] != "PersistentVolumeClaim" || !object["spec"]["storageClassName"].is_null() {
            return body;
        }
        object["spec"]["storageClassName"] = class.into();
        object.to_string().into()
    }

    async fn forward(self, request: axum::extract::Request) -> Response {
        let at = Instant::now();
        let (mut head, body) = request.into_parts();
        head.headers.remove("host");
        head.headers.remove("content-length");
        let (method, path) = (head.method.to_string(), head.uri.path().to_owned());
        let watches_pods =
            path.ends_with("/pods") && head.uri.query().is_some_and(|q| q.contains("watch=true"));
        let is_dry_run = head.uri.query().is_some_and(|q| q.contains("dryRun"));
        let only_asks = path.ends_with("reviews") || is_dry_run;
        let is_write = method != "GET" && !only_asks && !path.contains("/leases");
        if self.hidden.with(|hidden| hidden.as_ref().is_some_and(|prefix| path.starts_with(prefix))) {
            return Response::builder()
                .status(404)
                .body("404 page not found\n".into())
                .expect("a valid status");
        }
        let _ = self.withheld.subscribe().wait_for(|part| part.is_none_or(|part| !path.contains(part))).await;
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        let body = self.with_default_class(body);
        if let Some(response) = self.refusals.with(|refusals| refusals.answer(&path, is_dry_run)) {
            let request = Request { at, method, path, status: response.status().as_u16() };
            self.refusals.with(|refusals| refusals.made.push(request));
            return response;
        }
        let response = match self.client.send(axum::http::Request::from_parts(head, body.into())).await {
            Ok(response) => response.map(Body::new),
            Err(error) => {
                let status =
                    json!({"kind": "Status", "status": "Failure", "code": 502, "message": error.to_string()});
                Response::builder().status(502).body(status.to_string().into()).expect("a valid status")
            }
        };
        let status = response.status().as_u16();
        if is_write {
            self.writes.with(|writes| writes.push(Request { at, method, path, status }));
        }
        if !watches_pods {
            return response;
        }
        response.map(|body| {
            // A stall holds back the end of a watch too, which would be a sign of life.
            let chunks = body.into_data_stream().map(Some).chain(stream::iter([None]));
            Body::from_stream(chunks.filter_map(move |chunk| {
                let mut stalled = self.pod_watches_stalled.subscribe();
                async move {
                    let _ = stalled.wait_for(|stalled| !stalled).await;
                    chunk
                }
            }))
        })
    }
}
