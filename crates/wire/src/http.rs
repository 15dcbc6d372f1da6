//! HTTP to a pod, at its IP or through a tunnel.
//!
//! What answers is not trusted: replies are bounded in size and time, and redirects are not followed.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::HeaderValue;
use hyper::http::request::Builder;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

/// A connection keeps its buffer between requests, and the operator has a connection to every master. Unbounded, each
/// buffer would grow to the size of a master's reply.
const BUFFER_LIMIT: usize = 16 << 10;

#[derive(Clone)]
pub enum Route {
    Direct(IpAddr),
    Through(Arc<dyn Tunnel>),
}

/// A way to the ports of a pod whose IP cannot be dialled.
pub trait Tunnel: Send + Sync {
    fn open(&self, port: u16) -> BoxFuture<'_, Result<Box<dyn Stream>, Error>>;
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot connect: {0}")]
    Unreachable(String),
    #[error("no answer in time")]
    Slow,
    #[error("the reply is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the reply has status {0}")]
    Status(u16),
}

fn unreachable(error: impl ToString) -> Error {
    Error::Unreachable(error.to_string())
}

/// One connection to one port of a pod. It is opened on first use, and again after a failure.
pub struct Connection {
    route: Route,
    port: u16,
    /// It goes with every request.
    key: Option<HeaderValue>,
    open: Option<Open>,
}

struct Open {
    sender: SendRequest<Full<Bytes>>,
    /// Ends the connection when dropped.
    _driver: JoinSet<hyper::Result<()>>,
}

impl Connection {
    pub fn new(route: Route, port: u16) -> Self {
        Self { route, port, key: None, open: None }
    }

    pub fn with_key(self, key: Option<&str>) -> Self {
        Self { key: key.and_then(|key| key.parse().ok()), ..self }
    }

    /// The body of a successful reply of at most `limit` bytes.
    pub async fn fetch(
        &mut self,
        method: Method,
        path: &str,
        limit: usize,
        time: Duration,
    ) -> Result<Bytes, Error> {
        let request = Request::builder().method(method).uri(path);
        successful(self.exchange(request, Bytes::new(), limit, time).await?)
    }

    /// A whole reply of at most `limit` bytes, whatever its status.
    pub async fn exchange(
        &mut self,
        request: Builder,
        body: Bytes,
        limit: usize,
        time: Duration,
    ) -> Result<Response<Bytes>, Error> {
        let whole = async {
            let (head, body) = self.request(request, body).await?.into_parts();
            let mut whole = Vec::with_capacity(limit.min(body.size_hint().lower() as usize));
            read_body(body, limit, |chunk| whole.extend_from_slice(chunk)).await?;
            Ok(Response::from_parts(head, whole.into()))
        };
        within(time, whole).await.inspect_err(|_| self.open = None)
    }

    /// Gives `reader` the body of a successful reply of at most `limit` bytes, piece by piece as it arrives.
    pub async fn stream(
        &mut self,
        path: &str,
        limit: usize,
        time: Duration,
        reader: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        let whole =
            async { read_body(successful(self.send(Method::GET, path).await?)?, limit, reader).await };
        within(time, whole).await.inspect_err(|_| self.open = None)
    }

    /// The head of the reply, whatever its status. The caller bounds the wait and the body, and
    /// keeps this connection while it reads.
    pub async fn send(&mut self, method: Method, path: &str) -> Result<Response<Incoming>, Error> {
        self.request(Request::builder().method(method).uri(path), Bytes::new()).await
    }

    async fn request(&mut self, request: Builder, body: Bytes) -> Result<Response<Incoming>, Error> {
        let mut request = request.header("host", "localhost").body(Full::new(body)).map_err(unreachable)?;
        if let Some(key) = &self.key {
            request.headers_mut().insert(crate::key::HEADER, key.clone());
        }
        let mut kept = self.open.take();
        if let Some(open) = &mut kept
            && open.sender.ready().await.is_err()
        {
            kept = None;
        }
        let open = match kept {
            Some(open) => open,
            // Boxed, because every idle poll would otherwise carry the handshake's future.
            None => Box::pin(self.connect()).await?,
        };
        self.open.insert(open).sender.send_request(request).await.map_err(unreachable)
    }

    async fn connect(&self) -> Result<Open, Error> {
        match &self.route {
            Route::Direct(ip) => {
                let stream = TcpStream::connect((*ip, self.port)).await.map_err(unreachable)?;
                stream.set_nodelay(true).map_err(unreachable)?;
                speak(stream).await
            }
            Route::Through(tunnel) => speak(tunnel.open(self.port).await?).await,
        }
    }
}

pub fn successful<B>(reply: Response<B>) -> Result<B, Error> {
    if reply.status().is_success() {
        Ok(reply.into_body())
    } else {
        Err(Error::Status(reply.status().as_u16()))
    }
}

async fn within<T>(time: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(time, work).await.unwrap_or(Err(Error::Slow))
}

/// `collect` would hold each chunk until the end. Letting go of them at once lets the connection use its buffer again.
async fn read_body(body: Incoming, limit: usize, mut reader: impl FnMut(&[u8])) -> Result<(), Error> {
    let mut chunks = Limited::new(body, limit).into_data_stream();
    while let Some(chunk) = chunks.next().await {
        match chunk {
            Ok(chunk) => reader(&chunk),
            Err(error) if error.is::<LengthLimitError>() => return Err(Error::TooLarge(limit)),
            Err(error) => return Err(unreachable(error)),
        }
    }
    Ok(())
}

async fn speak(stream: impl Stream + 'static) -> Result<Open, Error> {
    let handshake = http1::Builder::new().max_buf_size(BUFFER_LIMIT).handshake(TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(unreachable)?;
    let mut driver = JoinSet::new();
    driver.spawn(connection);
    Ok(Open { sender, _driver: driver })
}
