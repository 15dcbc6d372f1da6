//! Lists what every pod of the Cluster listens on, and calls each port from another namespace.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use tidepool_e2e::namespace::pod_ip;
use tidepool_e2e::{Driver, Namespace};

use crate::CLUSTER;

/// How an ordinary client calls a port, as a function of `stranger.py`. Each fails unless it is refused.
fn class(role: &str, port: u16) -> Option<&'static str> {
    Some(match (role, port) {
        // The one port that stays open.
        ("master" | "worker" | "driver" | "connect", 9405) => "metrics",
        ("master", 7077) | ("worker", 7078 | 7337) | ("worker" | "driver" | "connect", 7200..=7264) => "rpc",
        ("connect", 7100) => "rpc",
        ("driver", 7100) => "drivers_rpc",
        ("master", 8080) | ("worker", 8081) | ("driver" | "connect", 4040) | ("history", 18080) => {
            "spark_pages"
        }
        ("master", 9409) => "class_data",
        ("gateway" | "connect", 15002) => "spark_connect",
        ("gateway", 8080) => "ui",
        ("gateway", 9407) => "operators_port",
        ("gateway", 9408) => "archive",
        ("gateway", 9410 | 9412) => "wake_up_call",
        ("metastore", 9083) => "metastore",
        ("packages", 9411) => "packages",
        _ => return None,
    })
}

/// The ports of the TCP and UDP sockets that wait for callers, but for those on loopback.
fn listening(tables: &str) -> BTreeSet<u16> {
    let port = |row: &str| {
        let [_, local, remote, "0A" | "07", ..] = row.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (address, port) = local.split_once(':')?;
        let is_loopback = address.ends_with("0100007F") || address == "00000000000000000000000001000000";
        u16::from_str_radix(port, 16).ok().filter(|_| !is_loopback && remote.ends_with(":0000"))
    };
    tables.lines().filter_map(port).collect()
}

pub async fn each_refuses_a_stranger(namespace: &Namespace, has_connect: bool) -> Result<()> {
    let mut calls = Vec::new();
    let mut roles = BTreeSet::new();
    for pod in namespace.pods(&format!("tidepool.dev/cluster={CLUSTER}")).await? {
        if pod.status.as_ref().and_then(|status| status.phase.as_deref()) != Some("Running") {
            continue;
        }
        let role = &pod.labels()["tidepool.dev/role"];
        let tables = ["cat", "/proc/net/tcp", "/proc/net/tcp6", "/proc/net/udp", "/proc/net/udp6"];
        for port in listening(&namespace.exec(&pod.name_any(), &tables).await?) {
            let Some(call) = class(role, port) else {
                bail!("a {role} listens on port {port}, which has no class")
            };
            // Whoever may view pods knows which set of packages one has.
            let set = if call == "packages" {
                format!(", {:?}", pod.annotations()["tidepool.dev/revision"])
            } else {
                String::new()
            };
            calls.push(format!("{call}({:?}, {port}{set})", pod_ip(&pod).context("no IP")?));
            roles.insert(role.clone());
        }
    }
    let expected = ["driver", "gateway", "history", "master", "metastore", "packages", "worker"]
        .into_iter()
        .chain(has_connect.then_some("connect"));
    ensure!(roles == expected.map(String::from).collect(), "only these listen: {roles:?}");

    // Whoever may view the Cluster knows this.
    let uid = namespace.cluster(CLUSTER).await?["metadata"]["uid"].take();
    Namespace::scope("stranger", async |elsewhere| {
        let stranger = Driver::start_bare_client(elsewhere).await?;
        stranger.eval::<()>(&format!("{}\nUID = {uid}", include_str!("stranger.py"))).await?;
        let mut open = Vec::new();
        for call in &calls {
            open.extend(stranger.eval::<()>(call).await.err().map(|error| format!("{call}: {error:#}")));
        }
        ensure!(open.is_empty(), "{}", open.join("\n"));
        Ok(())
    })
    .await?;
    namespace.note(&format!("{} ports have been tried: {}", calls.len(), calls.join(" ")));
    Ok(())
}
