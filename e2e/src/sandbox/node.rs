//! The sandbox's nodes. The second is a sandbox inside the first, with its own network, processes and runtime.

use anyhow::Result;
use tokio::process::Child;

use super::{NODE_IP, NODE_NAME, Options, State, ready, spawn_keeper};
use crate::command::run;
use crate::wait;

pub(super) struct Node {
    pub name: &'static str,
    /// Also its pods' gateway.
    pub ip: &'static str,
    pub pods: &'static str,
    pub kubelet_root: &'static str,
}

pub(super) const FIRST: Node =
    Node { name: NODE_NAME, ip: NODE_IP, pods: "10.244.0.0/24", kubelet_root: "/var/lib/kubelet" };
pub(super) const SECOND: Node = Node {
    name: SecondNode::NAME,
    ip: "10.244.1.1",
    pods: "10.244.1.0/24",
    kubelet_root: SecondNode::KUBELET_ROOT,
};

/// Dropping it stops the node.
pub struct SecondNode(Child);

impl SecondNode {
    pub const NAME: &str = "node-2";
    /// Moved, as some distributions do.
    pub const KUBELET_ROOT: &str = "/var/lib/moved/kubelet";

    /// Returns once it takes pods.
    pub async fn start() -> Result<Self> {
        let first = State::current()?;
        let state = State::at(first.dir().join(Self::NAME));
        let mut keeper = spawn_keeper(&state, &Options { joins: true, hugepages: 0, ..first.options()? })?;
        let init = wait::value("the second node's init", 30, async || state.init_pid().map(Some)).await?;
        ip(&[
            &format!("link add node-2 type veth peer name uplink netns {init}"),
            "address add 10.1.0.1/30 dev node-2",
            "link set node-2 up",
            &format!("route add {} via 10.1.0.2 src {NODE_IP}", SECOND.pods),
            // Nothing answers for a machine that is off.
            &format!("route replace blackhole {} metric 9", SECOND.pods),
        ])
        .await?;
        ready(&state, &mut keeper).await?;
        Ok(Self(keeper))
    }

    /// Pulls its cable. Everything on it runs on.
    pub async fn cut_off(&self) -> Result<()> {
        ip(&["link set node-2 down"]).await
    }

    /// As a power cut would: no peer hears of it, and its Node stays.
    pub async fn kill(mut self) -> Result<()> {
        self.cut_off().await?;
        self.0.wait().await?;
        Ok(())
    }
}

/// The second node's end of the cable, which the first plugs in.
pub(super) async fn connect() -> Result<()> {
    wait::until("the cable", 30, async || ip(&["link set uplink up"]).await.map(|()| true)).await?;
    ip(&["address add 10.1.0.2/30 dev uplink", &format!("route add default via 10.1.0.1 src {}", SECOND.ip)])
        .await
}

pub(super) async fn ip(commands: &[&str]) -> Result<()> {
    for command in commands {
        run("ip", &command.split(' ').collect::<Vec<_>>()).await?;
    }
    Ok(())
}
