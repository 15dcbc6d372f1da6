//! The three ports of one operator process. Here requests and replies are lost or late, and the process
//! freezes or dies.

use std::convert::Infallible;
use std::future::pending;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::{Method, Request, Response};
use jiff::Timestamp;
use serde_json::json;
use tidepool_api::names::{AGENT_PORT, DRIVER_UI_PORT};
use tidepool_wire::exchange::WAIT_PATH;
use tidepool_wire::http;
use tidepool_wire::ports::MASTER_UI_PORT;

use super::api::Call;
use super::watches::ROOM;
use super::world::World;
use crate::runtime::Ports;
use crate::runtime::clock::Clock;
use crate::runtime::kubernetes::Kubernetes;
use crate::runtime::spark::{Connection, Host, Reader, Reply, Spark};

type Body = UnsyncBoxBody<Bytes, Infallible>;

#[derive(Clone)]
pub struct Process {
    pub world: Arc<Mutex<World>>,
    /// How many operators crashed before it.
    pub number: u32,
}

impl Process {
    pub fn ports(self) -> Ports {
        let (caller, sender) = (self.clone(), self.clone());
        let service = tower::service_fn(move |request| caller.clone().call(request));
        // The lease is asked about as a request leaves, which the model needs to know.
        let leads = move || sender.world().map(|mut world| world.in_flight += 1).is_some();
        let kubernetes = Kubernetes::new(kube::Client::new(service, super::kube::NAMESPACE), leads);
        let term = Arc::new(|| jiff::Timestamp::MAX..jiff::Timestamp::MAX);
        Ports { term, kubernetes, spark: Arc::new(self.clone()), clock: Arc::new(self) }
    }

    /// A process that has crashed no longer reaches it.
    fn world(&self) -> Option<MutexGuard<'_, World>> {
        Some(tidepool_common::lock(&self.world)).filter(|world| world.crashes == self.number)
    }

    /// Acts on the world at once, and hands over the outcome after a delay, unless the process has died.
    async fn exchange<T>(&self, act: impl FnOnce(&mut World) -> (T, Duration)) -> T {
        let done = self.world().map(|mut world| {
            let (done, now) = (act(&mut world), world.now);
            world.kube.watches.deliver(now);
            done
        });
        let Some((outcome, delay)) = done.filter(|_| self.world().is_some()) else { return pending().await };
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        outcome
    }

    async fn call(self, request: Request<kube::client::Body>) -> Result<Response<Body>, Infallible> {
        let (head, body) = request.into_parts();
        let query = |key: &str| {
            head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
        };
        let path = head.uri.path().split('/').skip_while(|part| !part.starts_with("v1")).skip(1);
        let mut path = path.skip_while(|part| ["namespaces", super::kube::NAMESPACE].contains(part));
        let call = Call {
            method: head.method.to_string(),
            plural: path.next().expect("a resource").into(),
            name: path.next().unwrap_or_default().into(),
            is_dry_run: query("dryRun").is_some(),
            body: body.collect_bytes().await.expect("a body in memory").into(),
        };
        let feed = if query("fieldSelector").is_some() { ROOM } else { &call.plural };
        let number = |key| query(key).and_then(|text| text.parse().ok()).expect("a number");
        let respond = |world: &mut World| match query("watch") {
            Some(_) => {
                let events = world.kube.watches.open(
                    feed,
                    number("resourceVersion"),
                    Duration::from_secs(number("timeoutSeconds")),
                );
                (
                    Response::new(StreamBody::new(events.map(Frame::data).map(Ok)).boxed_unsync()),
                    Duration::ZERO,
                )
            }
            None if head.method == Method::GET && call.name.is_empty() => {
                (whole(200, world.kube.watches.list(feed)), Duration::ZERO)
            }
            None => world.call(&call),
        };
        Ok(self.exchange(respond).await)
    }
}

fn whole(status: u16, body: String) -> Response<Body> {
    Response::builder().status(status).body(Full::from(body).boxed_unsync()).expect("a valid status")
}

fn refusal((code, reason, message): (u16, &str, &str)) -> Response<Body> {
    whole(
        code,
        json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
            .to_string(),
    )
}

impl World {
    fn call(&mut self, call: &Call) -> (Response<Body>, Duration) {
        const LOST: (u16, &str, &str) = (504, "Timeout", "timed out");
        // The look at a spec before a pod is ended, and the write that follows, count as one request.
        let is_last_look =
            call.method == "GET" && ["clusters", "applications"].contains(&call.plural.as_str());
        self.in_flight = self.in_flight.saturating_sub((!is_last_look).into());
        let is_write = call.method != "GET" && !call.is_dry_run;
        if is_write {
            self.last_write = self.now;
        }
        let response = if self.chance(self.temper.lost_writes / 10.0) {
            self.note("request throttled", String::new);
            let mut response = refusal((429, "TooManyRequests", "later"));
            response.headers_mut().insert("retry-after", 1.into());
            response
        } else if self.chance(self.temper.lost_writes) {
            self.note("request lost", String::new);
            refusal(LOST)
        } else {
            let answer = self.answer(call);
            let is_lost = self.chance(self.temper.lost_writes);
            if is_lost {
                self.note("reply lost", String::new);
            }
            if is_lost { Err(LOST) } else { answer }.map_or_else(refusal, |object| whole(200, object))
        };
        (response, if is_last_look { Duration::ZERO } else { self.strike_after_request(is_write) })
    }
}

impl Clock for Process {
    /// The process may have been frozen just before it looks.
    fn now(&self) -> Timestamp {
        let mut world = tidepool_common::lock(&self.world);
        if world.crashes == self.number && world.in_flight == 0 {
            world.perhaps_freeze();
        }
        world.time()
    }
}

/// Whoever has the address answers.
struct Socket(Process, IpAddr, u16);

impl Spark for Process {
    fn host(&self, _: &str, _: &str, ip: IpAddr, _: Option<Arc<str>>) -> Arc<dyn Host> {
        Arc::new(Socket(self.clone(), ip, 0))
    }
}

impl Host for Socket {
    fn connect(&self, port: u16) -> Box<dyn Connection> {
        Box::new(Self(self.0.clone(), self.1, port))
    }

    fn accepts(&self, _: u16, _: Duration) -> BoxFuture<'_, bool> {
        Box::pin(self.0.exchange(|world| (world.context_at(self.1).is_some(), Duration::ZERO)))
    }
}

impl Connection for Socket {
    fn stream<'a>(
        &'a mut self,
        path: &'a str,
        limit: usize,
        time: Duration,
        reader: Reader<'a>,
    ) -> Reply<'a, ()> {
        Box::pin(async move { self.fetch(Method::GET, path, limit, time).await.map(|body| reader(&body)) })
    }

    fn post<'a>(&'a mut self, _: &'a str, notice: String, _: usize, _: Duration) -> Reply<'a> {
        let Self(process, ip, _) = self;
        Box::pin(process.exchange(move |world| {
            let activity =
                world.tell_gateway(*ip, &notice).filter(|_| !world.chance(world.temper.lost_polls));
            let reply = activity.map(Bytes::from).ok_or(http::Error::Unreachable("no answer".into()));
            (reply, world.strike_after_request(false))
        }))
    }

    fn fetch<'a>(&'a mut self, method: Method, path: &'a str, _: usize, _: Duration) -> Reply<'a> {
        let Self(process, ip, port) = self;
        if path == WAIT_PATH {
            return Box::pin(async move {
                while !process.exchange(|world| (world.has_news_at(*ip), Duration::from_millis(300))).await {}
                Ok(Bytes::new())
            });
        }
        Box::pin(process.exchange(move |world| {
            let reply = match (*port, &method) {
                (MASTER_UI_PORT, &Method::POST) => world.send_fence(*ip, path),
                _ if world.chance(world.temper.lost_polls) => None,
                (MASTER_UI_PORT, _) => {
                    world.master_at(*ip).and_then(|c| world.sparks[c].ask_master("GET", path))
                }
                (DRIVER_UI_PORT, _) => {
                    world.context_at(*ip).and_then(|(c, id)| world.sparks[c].ask_driver(&id))
                }
                (AGENT_PORT, _) if !world.temper.has_agents => None,
                (AGENT_PORT, _) => world.sparks.iter().find_map(|spark| spark.ask_agent(&ip.to_string())),
                _ => world.ask_worker(*ip, path),
            };
            let reply = match reply {
                Some(reply) if reply.status == 200 => Ok(reply.body.into()),
                Some(reply) => Err(http::Error::Status(reply.status)),
                None => Err(http::Error::Unreachable("no answer".into())),
            };
            (reply, world.strike_after_request(method == Method::POST))
        }))
    }
}
