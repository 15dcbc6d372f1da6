//! The process in a pod's `spark` container: the model, served over HTTP at the pod's address.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Method, Uri};
use axum::response::Response;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tidepool_api::names;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::model::{Reply, Spark};
use super::state::{Shared, State, next_address};
use super::{World, real_size};

/// How a master misbehaves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    #[default]
    None,
    /// Answers every request with this.
    Says(Reply),
    /// Accepts connections, and never answers.
    Silent,
    /// Sends JSON without end, as fast as it is read.
    Endless,
    /// Sends JSON without end, a byte at a time.
    Drips,
}

/// One Cluster's Spark.
#[derive(Default)]
pub struct Site {
    pub spark: Spark,
    pub fault: Fault,
    pub has_real_size: bool,
    pub polls: u64,
    pub masters: u32,
    pub most_masters: u32,
}

impl World {
    pub fn set_fault(&self, cluster: &str, fault: Fault) {
        self.state.site(cluster).with(|site| site.fault = fault);
    }

    /// From now on its master's replies are as large as a real one's that has run 200 applications.
    pub fn use_real_size(&self, cluster: &str) {
        self.state.site(cluster).with(|site| site.has_real_size = true);
    }

    /// How often the master has been asked for `/json/`.
    pub fn polls(&self, cluster: &str) -> u64 {
        self.state.site(cluster).with(|site| site.polls)
    }

    /// The most masters that have run at one time.
    pub fn most_masters(&self, cluster: &str) -> u32 {
        self.state.site(cluster).with(|site| site.most_masters)
    }
}

/// A running master or worker. Dropping it is SIGTERM.
pub struct Daemon {
    site: Arc<Shared<Site>>,
    worker: Option<String>,
    _alive: watch::Sender<()>,
}

impl Daemon {
    /// Starts what the pod's command names, if that is Spark, and returns the pod's address.
    pub async fn start(pod: &Pod, state: &Arc<State>) -> (Ipv4Addr, Option<Self>) {
        let address = next_address();
        if super::label(pod, "role") == "gateway" {
            // Nobody calls it, so it has nothing to report.
            let idle = axum::serve(listen(address, 9407).await, axum::Router::new().fallback(async || "{}"));
            state.spawn(async { drop(idle.await) });
            return (address, None);
        }
        let words = command(pod);
        let runs = |class: &str| words.iter().any(|word| word.ends_with(class));
        // A worker joins whichever master its command names, whatever its labels say.
        let url = words.iter().find_map(|word| word.strip_prefix("spark://"));
        let (service, port) = match url {
            Some(url) if runs(".Worker") => (url.split(['.', ':']).next().unwrap_or(url).to_owned(), 8081),
            _ if runs(".Master") => (pod.name_any().trim_end_matches("-0").to_owned(), 8080),
            _ => return (address, None),
        };
        let cluster = service.strip_suffix("-master").unwrap_or(&service).to_owned();
        let listener = listen(address, port).await;
        let site = state.site(&cluster);
        let host = (port == 8081).then(|| address.to_string());
        let worker = site.with(|site| match &host {
            Some(host) => {
                Some(site.spark.start_worker(host, flag(&words, "--cores"), flag(&words, "--memory")))
            }
            None => {
                site.masters += 1;
                site.most_masters = site.most_masters.max(site.masters);
                site.spark.start_master(has_claim(pod));
                site.spark.settle();
                None
            }
        });
        let (alive, mut ended) = watch::channel(());
        let (state, watched) = (state.clone(), ended.clone());
        let router = axum::Router::new().fallback(move |method: Method, uri: Uri| {
            answer(state.site(&cluster), host.clone(), method, uri, watched.clone())
        });
        let server = axum::serve(listener, router).with_graceful_shutdown(async move {
            let _ = ended.changed().await;
        });
        tokio::spawn(server.into_future());
        if worker.is_some() && has_agent(pod) {
            // Its agent has nothing to ship.
            let backlog = axum::routing::get(async || r#"{"hasUnshippedOutput": false}"#);
            let agent =
                axum::serve(listen(address, 9405).await, axum::Router::new().route("/v1/backlog", backlog));
            let mut ended = alive.subscribe();
            tokio::spawn(
                agent.with_graceful_shutdown(async move { drop(ended.changed().await) }).into_future(),
            );
        }
        (address, Some(Self { site, worker, _alive: alive }))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.site.with(|site| match &self.worker {
            Some(id) => drop(site.spark.stop_worker(id)),
            None => {
                site.masters -= 1;
                site.spark.stop_master();
            }
        });
    }
}

fn has_agent(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| &spec.containers).any(|container| container.name == names::AGENT)
}

async fn listen(address: Ipv4Addr, port: u16) -> TcpListener {
    TcpListener::bind((address, port)).await.expect("the sandbox routes 10.128.0.0/9 to itself")
}

async fn answer(
    site: Arc<Shared<Site>>,
    worker: Option<String>,
    method: Method,
    uri: Uri,
    mut ended: watch::Receiver<()>,
) -> Response {
    let target = uri.path_and_query().map_or("/", |target| target.as_str());
    let fault = site.with(|site| {
        let reply = match &worker {
            Some(host) => site.spark.ask_worker(host, target),
            None => {
                site.polls += u64::from(target == "/json/");
                if site.fault != Fault::None {
                    return site.fault.clone();
                }
                let mut reply = site.spark.ask_master(method.as_str(), target);
                if let Some(reply) = reply.as_mut().filter(|_| site.has_real_size) {
                    reply.body = real_size::pad(target, &reply.body);
                }
                reply
            }
        };
        reply.map_or(Fault::Silent, Fault::Says)
    });
    let endless = |chunk: &'static [u8], pause: Duration| {
        let rest = stream::repeat(chunk).then(move |chunk| async move {
            tokio::time::sleep(pause).await;
            chunk
        });
        let body = stream::iter([&b"{\"url\":\""[..]]).chain(rest).map(Ok::<_, Infallible>);
        Response::new(Body::from_stream(body))
    };
    match fault {
        Fault::Says(Reply { status, content_type, body }) => {
            let response = Response::builder().status(status).header("content-type", content_type);
            response.body(body.into()).expect("a valid status")
        }
        Fault::Endless => endless(&[b'x'; 1 << 18], Duration::ZERO),
        Fault::Drips => endless(b"x", Duration::from_millis(200)),
        Fault::Silent | Fault::None => {
            let _ = ended.changed().await;
            Response::builder().status(503).body(Body::empty()).expect("a valid status")
        }
    }
}

fn command(pod: &Pod) -> Vec<String> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).filter(|c| c.name == "spark");
    let parts = containers.flat_map(|spark| spark.command.iter().chain(&spark.args).flatten());
    parts
        .flat_map(|part| part.split_whitespace())
        .map(|word| word.trim_matches(['"', '\'']).to_owned())
        .collect()
}

fn flag(words: &[String], name: &str) -> u32 {
    let value = words.iter().skip_while(|word| *word != name).nth(1);
    let number = value.and_then(|value| value.trim_end_matches('M').parse().ok());
    number.unwrap_or_else(|| panic!("no {name} in the worker's command: {words:?}"))
}

fn has_claim(pod: &Pod) -> bool {
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.any(|volume| volume.persistent_volume_claim.is_some())
}
