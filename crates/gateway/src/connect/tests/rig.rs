//! The real gateway on a loopback address of its own, between a mock Connect server and plain HTTP/2 clients.
//!
//! Messages are put together from field numbers here, so that they do not depend on the gateway's own definitions.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http2::{self as client, SendRequest};
use hyper::server::conn::http2 as server;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tidepool_common::lock;
use tidepool_wire::exchange::{self, GatewayReport};
use tidepool_wire::ports::{CONNECT_PORT, GATEWAY_PORT};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{Options, Secrets};

pub const TOKEN: &str = "s3cret";
pub const LONG_ERROR_BYTES: usize = 100_000;
const WAIT_TIMEOUT: Duration = Duration::from_secs(30);
/// The header by which a test tells the mock how to answer. The gateway's own calls have none.
const BEHAVIOUR: &str = "mock";

/// A length-delimited protobuf field.
pub fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    let mut bytes = vec![number << 3 | 2];
    let mut length = content.len();
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    bytes.push(length as u8);
    bytes.extend(content);
    bytes
}

/// The fields with which every request begins.
pub fn session(id: &str) -> Vec<u8> {
    [field(1, id), field(2, field(1, "ann"))].concat()
}

fn framed(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

/// Moves the clock of the gateway, which shares this test's runtime.
pub async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    let ended = tokio::time::timeout(WAIT_TIMEOUT, future).await;
    ended.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

/// Its deadline is in real time, so `holds` may [`skip`].
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds().await {
        assert!(start.elapsed() < WAIT_TIMEOUT, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[derive(Default)]
struct Mock {
    /// The gateway's own calls, as method and message.
    own_calls: Vec<(String, Bytes)>,
    /// The session that has an active streaming query.
    streaming: Option<&'static str>,
    /// Whether the gateway's own calls break off.
    is_failing: bool,
}

async fn answer(mock: Arc<Mutex<Mock>>, request: Request<Incoming>) -> Result<Response<Body>, &'static str> {
    let (head, body) = request.into_parts();
    let message = body.collect().await.map_err(|_| "the request broke off")?.to_bytes();
    let mut reply = Vec::new();
    match head.headers.get(BEHAVIOUR).map(|value| value.to_str().unwrap()) {
        Some("floods") => {
            let chunks = stream::repeat(Ok::<_, Infallible>(framed(&vec![0; 100_000])));
            return Ok(Response::new(Body::from_stream(chunks)));
        }
        Some("runs") => {
            let chunks = stream::iter([Ok::<_, Infallible>(framed(b""))]).chain(stream::pending());
            return Ok(Response::new(Body::from_stream(chunks)));
        }
        Some("fails at length") => {
            let error = Response::builder().header("grpc-status", "13");
            let error = error.header("grpc-message", "x".repeat(LONG_ERROR_BYTES));
            return Ok(error.body(Body::empty()).unwrap());
        }
        Some("resets") => return Err("the stream is reset"),
        Some(_) => {}
        None => {
            let mut mock = lock(&mock);
            let method = head.uri.path().rsplit('/').next().unwrap().to_owned();
            mock.own_calls.push((method, message.clone()));
            if mock.is_failing {
                return Err("the stream is reset");
            }
            if contains(&message, &field(3, field(2, field(9, [1 << 3, 1])))) {
                let has_stream = mock.streaming.is_some_and(|id| contains(&message, &session(id)));
                let queries = if has_stream { field(1, field(2, "a query")) } else { Vec::new() };
                reply = field(11, field(1, queries));
            }
        }
    }
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let body = Full::new([framed(&field(1, "first")), framed(&reply)].concat().into());
    Ok(Response::new(Body::new(Full::<Bytes>::with_trailers(body, async { Some(Ok(trailers)) }))))
}

pub struct Rig {
    address: IpAddr,
    mock: Arc<Mutex<Mock>>,
    _token: tempfile::NamedTempFile,
}

impl Rig {
    pub async fn start() -> Self {
        let address = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)).into();
        let listener = TcpListener::bind((address, 0)).await.unwrap();
        let token = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&token, TOKEN).unwrap();
        let command = <Secrets as clap::Args>::augment_args(clap::Command::new("gateway"));
        let flags = command.get_matches_from(["gateway", "--token", token.path().to_str().unwrap()]);
        let options = Options {
            wake_port: None,
            listen: address,
            server: Some(listener.local_addr().unwrap().to_string()),
            master: None,
            history_server: None,
            secrets: clap::FromArgMatches::from_arg_matches(&flags).unwrap(),
            keys: None,
            no_login: false,
            archive: None,
            metastore: Default::default(),
        };
        tokio::spawn(async { crate::serve(options, CancellationToken::new()).await.unwrap() });

        let mock = Arc::<Mutex<Mock>>::default();
        let shared = mock.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mock = shared.clone();
                let service = service_fn(move |request| answer(mock.clone(), request));
                let builder = server::Builder::new(TokioExecutor::new());
                tokio::spawn(builder.serve_connection(TokioIo::new(stream), service));
            }
        });
        until("the gateway to listen", async || TcpStream::connect((address, GATEWAY_PORT)).await.is_ok())
            .await;
        Self { address, mock, _token: token }
    }

    /// Posts the operator's notice.
    pub async fn tell(&self, notice: Value) -> GatewayReport {
        let notice = notice.to_string();
        let request = format!(
            "POST {} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{notice}",
            exchange::PATH,
            notice.len()
        );
        let mut stream = TcpStream::connect((self.address, GATEWAY_PORT)).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    pub fn set_streaming(&self, session: Option<&'static str>) {
        lock(&self.mock).streaming = session;
    }

    pub fn set_failing(&self, is_failing: bool) {
        lock(&self.mock).is_failing = is_failing;
    }

    /// How many calls of this method, with these bytes in their message, the gateway has made on its own.
    pub fn own_calls(&self, method: &str, part: &[u8]) -> usize {
        let mock = lock(&self.mock);
        mock.own_calls.iter().filter(|(name, message)| name == method && contains(message, part)).count()
    }

    pub async fn dial(&self) -> TcpStream {
        TcpStream::connect((self.address, CONNECT_PORT)).await.unwrap()
    }

    pub async fn client(&self, token: &'static str) -> Client {
        // Like gRPC's own clients, it takes whatever its streams have room for.
        let (sender, connection) = client::Builder::new(TokioExecutor::new())
            .initial_connection_window_size(1 << 30)
            .max_header_list_size(1 << 20)
            .handshake(TokioIo::new(self.dial().await))
            .await
            .unwrap();
        Client { sender, token, connection: tokio::spawn(async { drop(connection.await) }) }
    }
}

pub struct Client {
    sender: SendRequest<Full<Bytes>>,
    token: &'static str,
    connection: JoinHandle<()>,
}

/// How a call ended.
#[derive(Debug)]
pub struct Status {
    pub code: u8,
    pub message: String,
}

impl Client {
    /// Starts a call, and gives its reply with the body unread.
    pub fn open(
        &self,
        method: &str,
        behaviour: &str,
        message: &[u8],
    ) -> impl Future<Output = Response<Incoming>> + use<> {
        let request = Request::post(format!("http://gateway/spark.connect.SparkConnectService/{method}"))
            .header("authorization", format!("Bearer {}", self.token))
            .header(BEHAVIOUR, behaviour)
            .body(Full::new(framed(message)));
        let reply = self.sender.clone().send_request(request.unwrap());
        async { reply.await.unwrap() }
    }

    pub async fn call(&self, method: &str, behaviour: &str, message: &[u8]) -> Status {
        soon("a reply", async { status(self.open(method, behaviour, message).await).await }).await
    }

    pub fn is_closed(&self) -> bool {
        self.connection.is_finished()
    }
}

pub async fn status(reply: Response<Incoming>) -> Status {
    let (head, body) = reply.into_parts();
    let trailers = body.collect().await.unwrap().trailers().cloned().unwrap_or(head.headers);
    let text = |name| trailers.get(name).map_or("", |value| value.to_str().unwrap());
    Status { code: text("grpc-status").parse().unwrap(), message: text("grpc-message").into() }
}
