//! The port to Spark: HTTP to a pod. Addresses come from Kubernetes, never from what Spark says.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use hyper::body::Bytes;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Request};
use kube::{Api, Client};
use tidepool_client::port_forward;
use tidepool_wire::http::{self, Route};

pub trait Spark: Send + Sync {
    /// `key` goes with every request to that pod.
    fn host(&self, namespace: &str, pod: &str, ip: IpAddr, key: Option<Arc<str>>) -> Arc<dyn Host>;
}

/// One pod.
pub trait Host: Send + Sync {
    fn connect(&self, port: u16) -> Box<dyn Connection>;
    /// Whether something surely listens on the port. Nothing is sent to it.
    fn accepts(&self, port: u16, time: Duration) -> BoxFuture<'_, bool>;
}

pub trait Connection: Send + Sync {
    /// The body of a successful reply of at most `limit` bytes.
    fn fetch<'a>(&'a mut self, method: Method, path: &'a str, limit: usize, time: Duration) -> Reply<'a>;
    /// The same, for a request with JSON in it.
    fn post<'a>(&'a mut self, path: &'a str, json: String, limit: usize, time: Duration) -> Reply<'a>;
    /// Gives `reader` the body of a successful GET, piece by piece as it arrives.
    fn stream<'a>(
        &'a mut self,
        path: &'a str,
        limit: usize,
        time: Duration,
        reader: Reader<'a>,
    ) -> Reply<'a, ()>;
}

pub type Reply<'a, T = Bytes> = BoxFuture<'a, Result<T, http::Error>>;
pub type Reader<'a> = &'a mut (dyn FnMut(&[u8]) + Send);

/// At pod IPs.
pub struct Direct;

impl Spark for Direct {
    fn host(&self, _: &str, _: &str, ip: IpAddr, key: Option<Arc<str>>) -> Arc<dyn Host> {
        Arc::new(Pod { route: Route::Direct(ip), key })
    }
}

/// Through the API server.
pub struct PortForward(pub Client);

impl Spark for PortForward {
    fn host(&self, namespace: &str, pod: &str, _: IpAddr, key: Option<Arc<str>>) -> Arc<dyn Host> {
        let pods = Api::namespaced(self.0.clone(), namespace);
        Arc::new(Pod { route: port_forward::route(pods, pod.into()), key })
    }
}

struct Pod {
    route: Route,
    key: Option<Arc<str>>,
}

impl Host for Pod {
    fn connect(&self, port: u16) -> Box<dyn Connection> {
        Box::new(http::Connection::new(self.route.clone(), port).with_key(self.key.as_deref()))
    }

    fn accepts(&self, port: u16, time: Duration) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            // A port-forward opens whether or not anything listens.
            let Route::Direct(ip) = &self.route else { return false };
            let connecting = tokio::net::TcpStream::connect((*ip, port));
            matches!(tokio::time::timeout(time, connecting).await, Ok(Ok(_)))
        })
    }
}

impl Connection for http::Connection {
    fn fetch<'a>(&'a mut self, method: Method, path: &'a str, limit: usize, time: Duration) -> Reply<'a> {
        Box::pin(self.fetch(method, path, limit, time))
    }

    fn post<'a>(&'a mut self, path: &'a str, json: String, limit: usize, time: Duration) -> Reply<'a> {
        let request = Request::post(path).header(CONTENT_TYPE, "application/json");
        Box::pin(async move { http::successful(self.exchange(request, json.into(), limit, time).await?) })
    }

    fn stream<'a>(
        &'a mut self,
        path: &'a str,
        limit: usize,
        time: Duration,
        reader: Reader<'a>,
    ) -> Reply<'a, ()> {
        Box::pin(self.stream(path, limit, time, reader))
    }
}
