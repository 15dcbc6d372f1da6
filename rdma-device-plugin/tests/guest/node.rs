//! A node for one test: the real daemon, a stand-in for the kubelet, and as much of a container as matters here.
//! `e2e/tests/pools.rs` and `e2e/tests/verbs.rs` have the real kubelet.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rdma_device_plugin::kubelet::connect;
use rdma_device_plugin::kubelet::v1beta1::device_plugin_client::DevicePluginClient;
use rdma_device_plugin::kubelet::v1beta1::registration_server::{Registration, RegistrationServer};
use rdma_device_plugin::kubelet::v1beta1::{
    AllocateRequest, ContainerSetup, Device, DeviceIds, DeviceList, Empty, RegisterRequest,
};
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status, Streaming};

pub const TIMEOUT: Duration = Duration::from_secs(120);
pub const DAEMON: &str = env!("CARGO_BIN_EXE_rdma-device-plugin");
const SELFTEST: &str = "/run/mempool-selftest";

/// Runs a line of shell. These tests change links and mounts, so they refuse to run anywhere but in the guest.
pub fn sh(line: &str) -> String {
    assert!(Path::new("/job/main.sh").exists(), "this test needs the Soft-RoCE guest: run `make e2e-verbs`");
    let output = std::process::Command::new("busybox").args(["sh", "-ec", line]).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

struct Kubelet(mpsc::UnboundedSender<RegisterRequest>);

#[tonic::async_trait]
impl Registration for Kubelet {
    async fn register(&self, request: Request<RegisterRequest>) -> Result<Response<Empty>, Status> {
        self.0.send(request.into_inner()).map_err(|_| Status::unavailable("the test is over"))?;
        Ok(Response::new(Empty {}))
    }
}

pub struct Node {
    _daemon: Child,
    pub resource: String,
    pub plugin: DevicePluginClient<Channel>,
    lists: Streaming<DeviceList>,
    dir: TempDir,
    _pages: TempDir,
}

impl Node {
    pub async fn start(flags: &str) -> Self {
        Self::start_on("/dev/hugepages", flags).await
    }

    pub async fn start_on(hugetlbfs: &str, flags: &str) -> Self {
        // The build's own directory may be closed to other users.
        sh(&format!("[ -e {SELFTEST} ] || cp '{}' {SELFTEST}", env!("CARGO_BIN_EXE_mempool-selftest")));
        let (dir, pages) = (TempDir::new_in("/scratch").unwrap(), TempDir::new_in(hugetlbfs).unwrap());
        let sockets = dir.path().join("device-plugins");
        fs::create_dir(&sockets).unwrap();
        let listener = UnixListener::bind(sockets.join("kubelet.sock")).unwrap();
        let callers =
            futures::stream::poll_fn(move |cx| listener.poll_accept(cx).map_ok(|pair| pair.0).map(Some));
        let (sender, mut registrations) = mpsc::unbounded_channel();
        tokio::spawn(
            Server::builder().serve_with_incoming(RegistrationServer::new(Kubelet(sender)), callers),
        );

        let mut daemon = Command::new(DAEMON);
        daemon
            .arg("--hugepages-dir")
            .arg(pages.path())
            .arg("--kubelet-dir")
            .arg(dir.path())
            .args(flags.split(' '));
        let daemon =
            daemon.stderr(fs::File::create(dir.path().join("log")).unwrap()).kill_on_drop(true).spawn();
        let Ok(Some(registration)) = timeout(TIMEOUT, registrations.recv()).await else {
            panic!("the daemon did not register:\n{}", fs::read_to_string(dir.path().join("log")).unwrap());
        };
        let mut plugin =
            DevicePluginClient::new(connect(&sockets.join(registration.endpoint)).await.unwrap());
        let lists = plugin.list_and_watch(Empty {}).await.unwrap().into_inner();
        Self {
            _daemon: daemon.unwrap(),
            resource: registration.resource_name,
            plugin,
            lists,
            dir,
            _pages: pages,
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub async fn says(&self, text: &str) {
        let began = Instant::now();
        while !self.log().contains(text) {
            assert!(began.elapsed() < TIMEOUT, "the daemon never said {text:?}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Waits until the daemon lists just so many healthy and unhealthy units.
    pub async fn offers(&mut self, healthy: usize, unhealthy: usize) -> Vec<Device> {
        loop {
            let list = timeout(TIMEOUT, self.lists.message()).await;
            let list =
                list.unwrap_or_else(|_| panic!("never offered {healthy} healthy and {unhealthy} unhealthy"));
            let devices = list.unwrap().expect("the daemon ended its list").devices;
            let count = |health: &str| devices.iter().filter(|device| device.health == health).count();
            if (count("Healthy"), count("Unhealthy")) == (healthy, unhealthy) {
                return devices;
            }
        }
    }

    /// Does what the kubelet does before it starts a container.
    pub async fn admit(&mut self, ids: &[&str]) -> Container {
        let ids = DeviceIds { ids: ids.iter().map(|&id| id.to_owned()).collect() };
        let reply = self.plugin.allocate(AllocateRequest { containers: vec![ids.clone()] }).await.unwrap();
        self.plugin.pre_start_container(ids).await.unwrap();
        Container(reply.into_inner().containers.remove(0))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The daemon's log:\n{}", self.log());
        }
    }
}

pub struct Container(pub ContainerSetup);

impl Container {
    pub fn host_path(&self) -> PathBuf {
        self.0.mounts[0].host_path.clone().into()
    }

    /// Starts the self-test with the daemon's mount and environment, as a user who is not root, has no capability
    /// and may lock 8 MiB. `prepare` runs as root in the same mount namespace first.
    pub fn spawn(&self, prepare: &str, flags: &str) -> Child {
        let mount = &self.0.mounts[0];
        let script = format!(
            "mkdir -p {to}; mount --bind {from} {to}; {prepare}
             ulimit -l 8192
             exec /usr/bin/setpriv --reuid=1000 --regid=1000 --clear-groups --bounding-set=-all --no-new-privs {SELFTEST} {flags}",
            from = mount.host_path,
            to = mount.container_path,
        );
        let mut command = Command::new("unshare");
        command.args(["--mount", "busybox", "sh", "-ec", &script]).envs(&self.0.envs);
        command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
    }

    pub async fn selftest(&self, prepare: &str, flags: &str) -> Outcome {
        Outcome::of(self.spawn(prepare, flags)).await
    }
}

pub struct Outcome(bool, String);

impl Outcome {
    pub async fn of(selftest: Child) -> Self {
        let output = timeout(TIMEOUT, selftest.wait_with_output()).await.unwrap().unwrap();
        Self(output.status.success(), String::from_utf8(output.stdout).unwrap())
    }

    #[track_caller]
    pub fn passed_with(&self, text: &str) {
        assert!(self.0 && self.1.contains(text), "expected a pass with {text:?}:\n{}", self.1);
    }

    #[track_caller]
    pub fn failed_with(&self, text: &str) {
        assert!(!self.0 && self.1.contains(text), "expected a failure with {text:?}:\n{}", self.1);
    }
}
