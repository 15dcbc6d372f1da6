//! Kubernetes' daemons: how each is configured, and how a test stops and starts one.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::json;

use super::host::{is_cgroup_v2, write};
use super::isolate::SERVICE_RANGE;
use super::{NODE_IP, Options, State};
use crate::{PAUSE_IMAGE, command, http, paths, wait};

const POD_RANGE: &str = "10.244.0.0/16";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Daemon {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Containerd,
    Kubelet,
    Proxy,
    Dns,
}

impl Daemon {
    /// Kills it, starts it again, and waits until it serves.
    pub async fn restart(self) -> Result<()> {
        self.stop().await?;
        self.start().await
    }

    /// Kills it. It stays down until `start`.
    pub async fn stop(self) -> Result<()> {
        let state = State::current()?;
        fs::write(self.stop_file(&state), "")?;
        let pid = self.pid()?;
        kill_process(pid, Signal::KILL)?;
        wait::until(&format!("{self:?} to end"), 60, async || Ok(test_kill_process(pid).is_err())).await
    }

    pub async fn start(self) -> Result<()> {
        fs::remove_file(self.stop_file(&State::current()?))?;
        self.serving().await
    }

    pub fn pid(self) -> Result<Pid> {
        State::current()?.read_pid(self.program())
    }

    pub(super) async fn serving(self) -> Result<()> {
        wait::until(&format!("{} to serve", self.program()), 120, async || {
            match self {
                Self::Etcd => http::get("127.0.0.1:2379", "/health").await?,
                Self::Kubelet => http::get("127.0.0.1:10248", "/healthz").await?,
                Self::Proxy => http::get("127.0.0.1:10256", "/healthz").await?,
                Self::Dns => http::get("127.0.0.1:8181", "/ready").await?,
                Self::Containerd => command::run("ctr", &["version"]).await?,
                Self::ApiServer => {
                    // The certificate is written before the port opens.
                    tokio::net::TcpStream::connect((NODE_IP, 6443)).await?;
                    let request = kube::core::Request::new("").get("readyz", &Default::default())?;
                    crate::client().await?.request_text(request).await?
                }
                Self::ControllerManager | Self::Scheduler => {
                    return Ok(test_kill_process(self.pid()?).is_ok());
                }
            };
            Ok(true)
        })
        .await
    }

    pub(super) fn stop_file(self, state: &State) -> std::path::PathBuf {
        state.dir().join(format!("{}.stopped", self.program()))
    }

    /// Init reaps it.
    pub(super) fn spawn(self, state: &State, options: &Options) -> Result<u32> {
        let log = state.open_log(self.program())?;
        let mut command = Command::new(match &options.kubernetes {
            Some(version) if self.program().starts_with("kube") => {
                paths::cache().join(format!("kubernetes-{version}/bin/{}", self.program()))
            }
            _ => self.program().into(),
        });
        command.args(self.arguments(options).split_whitespace()).env_clear().envs(state.environment());
        // Memory is plentiful here and cores are not, so collect garbage less often.
        command.env("GOGC", "300").stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let pid = command.spawn()?.id();
        state.write_pid(self.program(), pid)?;
        Ok(pid)
    }

    fn program(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Containerd => "containerd",
            Self::Kubelet => "kubelet",
            Self::Proxy => "kube-proxy",
            Self::Dns => "coredns",
        }
    }

    fn arguments(self, options: &Options) -> String {
        let client = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=2000 --kube-api-burst=4000";
        // Simulated nodes send no heartbeats, so nothing may taint them for that.
        let if_simulated = |flag| if options.no_node { flag } else { "" };
        // For tests of admission.
        let policies = match options.kubernetes.as_deref() {
            None => "--feature-gates=MutatingAdmissionPolicy=true",
            Some("1.29") => "--feature-gates=ValidatingAdmissionPolicy=true",
            Some(_) => "",
        };
        let node = options.node();
        match self {
            Self::Etcd => "--data-dir=/run/etcd --quota-backend-bytes=8000000000 --heartbeat-interval=20 \
                           --election-timeout=100"
                .into(),
            Self::ApiServer => format!(
                "--etcd-servers=http://127.0.0.1:2379 --cert-dir=pki --advertise-address={NODE_IP} \
                 --service-cluster-ip-range={SERVICE_RANGE} --service-account-key-file=sa.key \
                 --service-account-signing-key-file=sa.key --service-account-issuer=https://kubernetes.default.svc \
                 --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged \
                 --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
                 --admission-control-config-file=admission.json {policies} \
                 --runtime-config=admissionregistration.k8s.io/v1beta1=true \
                 --kubelet-preferred-address-types=InternalIP {}",
                if_simulated("--disable-admission-plugins=TaintNodesByCondition")
            ),
            Self::ControllerManager => format!(
                "{client} --flex-volume-plugin-dir=flex --service-account-private-key-file=sa.key \
                 --root-ca-file=pki/apiserver.crt {}",
                if_simulated("--controllers=*,-node-lifecycle-controller")
            ),
            Self::Scheduler => client.into(),
            Self::Containerd => "--config=containerd.toml".into(),
            Self::Kubelet => format!(
                "--config=kubelet.json --kubeconfig=kubeconfig --node-ip={} --root-dir={}",
                node.ip, node.kubelet_root
            ),
            Self::Proxy => format!(
                "--kubeconfig=kubeconfig --cluster-cidr={POD_RANGE} --oom-score-adj=0 --conntrack-max-per-core=0 \
                 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0"
            ),
            Self::Dns => "-conf Corefile".into(),
        }
    }
}

/// Writes the daemons' files into the working directory, which is the sandbox's.
pub(super) async fn configure(state: &State, options: &Options) -> Result<()> {
    let dir = state.dir().display();
    command::run("openssl", &["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", "sa.key"])
        .await?;
    write("tokens.csv", "admin-token,admin,admin,system:masters\n")?;
    // As on GKE, the highest priorities need a quota of their own.
    let critical = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical", "system-cluster-critical"]});
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": {
            "apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration",
            "limitedResources": [{"resource": "pods", "matchScopes": [critical]}],
        }}],
    });
    write("admission.json", &admission.to_string())?;
    let pki = if options.joins { "../pki" } else { "pki" };
    let server = json!({"server": format!("https://{NODE_IP}:6443"), "certificate-authority": format!("{dir}/{pki}/apiserver.crt")});
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": "admin-token"}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
    });
    write("kubeconfig", &kubeconfig.to_string())?;

    let bridge = json!({
        "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
        "ipam": {"type": "host-local", "subnet": options.node().pods, "routes": [{"dst": "0.0.0.0/0"}]},
    });
    fs::create_dir("net.d")?;
    write(
        "net.d/pods.conflist",
        &json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}).to_string(),
    )?;

    // Root may lack CAP_SYS_RESOURCE, so nothing here lowers an OOM score.
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs", "oomScoreAdj": 0, "failSwapOn": false,
        "resolvConf": "", "clusterDNS": [NODE_IP], "clusterDomain": "cluster.local",
        "volumePluginDir": format!("{dir}/flex"), "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"}, "nodeStatusUpdateFrequency": "2s",
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
    });
    write("kubelet.json", &kubelet.to_string())?;

    let containerd = format!(
        r#"version = 2
root = "{dir}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = {}
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{}"
conf_dir = "{dir}/net.d"
"#,
        !is_cgroup_v2(),
        paths::cache().join("runtime/usr/lib/cni").display(),
    );
    write("containerd.toml", &containerd)?;

    let zones = "cluster.local in-addr.arpa";
    let kubernetes = format!("kubernetes {zones} {{\n kubeconfig kubeconfig sandbox\n }}");
    write("Corefile", &format!("{zones} {{\n bind {NODE_IP}\n ready 127.0.0.1:8181\n {kubernetes}\n}}\n"))
}
