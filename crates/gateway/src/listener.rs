//! A listener that says whether a caller came over the network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use axum::extract::connect_info::Connected;
use axum::serve::{self, IncomingStream};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Inside the pod, which is where a port-forward comes out. Kubernetes has checked that caller already.
    Loopback,
    Network,
}

impl Origin {
    pub fn of(stream: &TcpStream) -> Self {
        // Not all of 127.0.0.0/8: a service mesh forwards strangers' calls from other addresses in it.
        let is_loopback = |address: std::io::Result<SocketAddr>| {
            let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
            address.is_ok_and(|address| loopback.contains(&address.ip().to_canonical()))
        };
        if is_loopback(stream.peer_addr()) && is_loopback(stream.local_addr()) {
            Self::Loopback
        } else {
            Self::Network
        }
    }
}

pub struct Listener(pub TcpListener);

impl Listener {
    /// The handlers of `router` can ask for a `ConnectInfo<Origin>`.
    pub async fn serve(self, router: axum::Router) -> std::io::Result<()> {
        axum::serve(self, router.into_make_service_with_connect_info::<Origin>()).await
    }
}

impl serve::Listener for Listener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        let (stream, address) = serve::Listener::accept(&mut self.0).await;
        stream.set_nodelay(true).ok();
        (stream, address)
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

impl Connected<IncomingStream<'_, Listener>> for Origin {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        Self::of(stream.io())
    }
}
