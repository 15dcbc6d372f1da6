//! The labels, annotations and ports that running pods carry. Later releases must read all of them.

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MANAGER: &str = "tidepool";
pub const PREFIX: &str = "tidepool.dev/";

pub const CLUSTER: &str = "tidepool.dev/cluster";
pub const ROLE: &str = "tidepool.dev/role";
pub const GROUP: &str = "tidepool.dev/group";
/// On a driver's pod.
pub const APPLICATION: &str = "tidepool.dev/application";
/// On the runs of an Application with a schedule, and their drivers.
pub const SCHEDULE: &str = "tidepool.dev/schedule";
/// On the pods that the disruption budget covers.
pub const PROTECTED: &str = "tidepool.dev/protected";
/// Set by users on a driver's pod, so that executors may reach it.
pub const CLIENT: &str = "tidepool.dev/client";

/// Set by users on a pod to have it drained.
pub const DRAIN: &str = "tidepool.dev/drain";
/// A worker's [`WorkerState`](super::reason::WorkerState).
pub const STATE: &str = "tidepool.dev/state";
/// That, why and since when a pod is being stopped.
pub const INTENT: &str = "tidepool.dev/intent";
/// A digest of what the user wrote for a pod, or for a run of a schedule.
pub const REVISION: &str = "tidepool.dev/revision";
/// The settings that a pod shares with its master.
pub const LOCKSTEP: &str = "tidepool.dev/lockstep";
/// On the master's StatefulSet: how its default recovery claim has fared.
pub const RECOVERY: &str = "tidepool.dev/recovery";
/// The UID of the fenced worker that a pod was started for, and from its second fence on `/` and a number.
pub const REPLACES: &str = "tidepool.dev/replaces";
/// When a worker's `startTimeout` runs out, in seconds since 1970.
pub const START_BY: &str = "tidepool.dev/start-by";
/// The queue that granted a worker, which it counts against whatever becomes of the spec. Every pod has it as a label.
pub const QUEUE: &str = "tidepool.dev/queue";
/// The keys of the labels that we keep in line with the spec, joined by commas.
pub const PASSED: &str = "tidepool.dev/passed-labels";
/// On a driver: its Application's `user`.
pub const USER: &str = "tidepool.dev/user";
/// Which of its Application's attempts a driver is, from 1.
pub const ATTEMPT: &str = "tidepool.dev/attempt";
/// On the pod of a job that runs on the Connect server, as a client.
pub const SHARED: &str = "tidepool.dev/shared";
/// On a driver: a digest of the part of its Application's spec that it was made from.
pub const SPEC_DIGEST: &str = "tidepool.dev/spec-digest";
/// On a driver: why and since when the operator is ending it.
pub const STOP: &str = "tidepool.dev/stop";
/// On an Application whose submitter waits for it. It is cancelled once the value stops changing.
pub const HEARTBEAT: &str = "tidepool.dev/heartbeat";
/// On an Application, by `tidepool cancel`. It ends for good.
pub const CANCEL: &str = "tidepool.dev/cancel";
/// On a run of a schedule: the time that it is for, in RFC 3339.
pub const SCHEDULED_TIME: &str = "tidepool.dev/scheduled-time";
/// On an Application whose submitter copies files into each driver's pod. It says which, for `tidepool rerun`.
pub const UPLOAD: &str = "tidepool.dev/upload";
/// On a Cluster: the shapes of its pods that are known to work.
pub const PROVEN: &str = "tidepool.dev/proven";
/// On a Cluster, by `tidepool restart`. A new value outdates every pod.
pub const RESTARTED_AT: &str = "tidepool.dev/restarted-at";
/// On a Cluster, by `tidepool restart --rotate`. A new value gives it new keys.
pub const ROTATED_AT: &str = "tidepool.dev/rotated-at";
/// On a master without keys that was made by a release which has them.
pub const OPEN: &str = "tidepool.dev/open";
/// On an object that has no owner so that it outlives its Cluster, and which a namesake takes on.
pub const KEPT: &str = "tidepool.dev/kept";
/// On the client ConfigMap: a digest of the Secrets that were written just before it.
pub const SECRETS: &str = "tidepool.dev/secrets";
/// A digest of an object as it was last applied.
pub const APPLIED: &str = "tidepool.dev/applied";

/// The cluster autoscaler's word for whether it may take a pod's node away.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// On an object that Argo CD keeps as its source has it.
pub const ARGO_CD_TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
/// On an object that Argo CD or Helm makes anew at each sync or upgrade.
pub const ARGO_CD_HOOK: &str = "argocd.argoproj.io/hook";
pub const HELM_HOOK: &str = "helm.sh/hook";
/// The annotations of other tools that the operator reads.
pub const FOREIGN_ANNOTATIONS: &[&str] = &[ARGO_CD_TRACKING_ID, ARGO_CD_HOOK, HELM_HOOK];

/// The [`ROLE`] on an operator's lease, by which `tidepool status` finds it.
pub const OPERATOR: &str = "operator";
/// On that lease, the namespaces that the operator looks after, joined by commas. Empty for all.
pub const NAMESPACES: &str = "tidepool.dev/namespaces";

/// Keeps a deleted Cluster until its workers are drained.
pub const FINALIZER: &str = "tidepool.dev/drain";

/// Keeps a driver's pod until its outcome is in its Application's status.
pub const OUTCOME_FINALIZER: &str = "tidepool.dev/outcome";

pub const CONTAINER: &str = "spark";
pub const AGENT: &str = "agent";
pub const GATEWAY: &str = "gateway";

/// A Connect server's pod is named after its Cluster, and a driver's ends in a number.
pub const SERVER_SUFFIX: &str = "-connect";
pub const SERVER_CLASS: &str = "org.apache.spark.sql.connect.service.SparkConnectServer";

// An object that a Cluster has one of is named after the Cluster, a dash, and one of these.
pub const MASTER_SUFFIX: &str = "master";
pub const RECOVERY_SUFFIX: &str = "recovery";
pub const DEFAULT_RECOVERY_SUFFIX: &str = "recovery-default";
pub const WORKERS_SUFFIX: &str = "workers";
pub const DRIVERS_SUFFIX: &str = "drivers";
pub const BUDGET_SUFFIX: &str = "protected";
pub const CLIENT_SUFFIX: &str = "client";
pub const KEYS_SUFFIX: &str = "keys";
pub const GATEWAY_SUFFIX: &str = "gateway";
pub const UI_SUFFIX: &str = "ui";
pub const CONNECT_SUFFIX: &str = "connect";
pub const CONNECT_SERVER_SUFFIX: &str = "connect-server";
pub const HISTORY_SUFFIX: &str = "history";
/// The archive's Service, and the claim or the ConfigMap that shows that a Cluster has an archive.
pub const ARCHIVE_SUFFIX: &str = "archive";

/// The tables' claim.
pub const WAREHOUSE_SUFFIX: &str = "warehouse";
/// The metastore's pod, claim and NetworkPolicy, and the Service at which the gateway says where it is.
pub const METASTORE_SUFFIX: &str = "metastore";
/// The Service that gives each pod with Python packages a host name.
pub const PACKAGES_SUFFIX: &str = "packages";
/// The Service at which a driver of the user's own wakes the master.
pub const WAKE_SUFFIX: &str = "wake";
/// The pod that removes the shuffle files of ended applications from a shared path.
pub const SWEEPER_SUFFIX: &str = "sweeper";

pub fn service_host(namespace: &str, cluster: &str, suffix: &str) -> String {
    format!("{}.{namespace}.svc", child(cluster, suffix))
}

pub fn child(cluster: &str, suffix: &str) -> String {
    format!("{cluster}-{suffix}")
}

pub fn gateway_pod(cluster: &str) -> String {
    format!("{cluster}-{GATEWAY_SUFFIX}-0")
}

pub fn archive(cluster: &str) -> String {
    child(cluster, ARCHIVE_SUFFIX)
}

pub fn server(cluster: &str) -> String {
    [cluster, SERVER_SUFFIX].concat()
}

pub const MASTER_PORT: u16 = 7077;
pub const WORKER_PORT: u16 = 7078;
pub const WORKER_UI_PORT: u16 = 8081;
pub const DRIVER_PORT: u16 = 7100;
pub const DRIVER_UI_PORT: u16 = 4040;
pub const BLOCK_MANAGER_PORT: u16 = 7200;
/// JVMs that share a pod each take the next free port, up to this many further on.
pub const PORT_RETRIES: u16 = 64;
pub const SHUFFLE_PORT: u16 = 7337;
pub const AGENT_PORT: u16 = 9405;
pub const HISTORY_PORT: u16 = 18080;
pub const METASTORE_PORT: u16 = 9083;
/// The gateway tells drivers here where the metastore is.
pub const METASTORE_GATEWAY_PORT: u16 = 9410;
pub const PACKAGES_PORT: u16 = 9411;
/// The gateway hears here that a driver needs the master.
pub const WAKE_PORT: u16 = 9412;
