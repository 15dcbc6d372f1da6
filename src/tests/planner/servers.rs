//! When the servers that run on demand start and stop, and what is said of them.

use tidepool_client::pods::{End, Role};
use tidepool_wire::exchange::GatewayReport;
use tidepool_wire::runs::Health;

use super::*;
use crate::cluster::connect::{self, Connect};
use crate::cluster::drivers::Drivers;
use crate::cluster::history::{self, HistoryServer};
use crate::cluster::state::ClusterState;
use crate::pods::OperatorConfig;
use crate::spark::driver::{Settings, Stages, Work};
use crate::spark::unlisted::Finding;

const SERVER: &str = "server";

/// A Cluster with all of them in its spec and a gateway at rest. Each row of a table edits one.
struct Scene {
    world: World,
    observed: Observed,
    server: Option<PodView>,
    /// How long the operator has seen it so.
    lasted: Duration,
}

type Edit = fn(&mut Scene);

impl Scene {
    /// The server of this role has been ready for ten minutes.
    fn with_server(role: Role, edit: Edit) -> Self {
        let spec = json!({
            "image": "spark",
            "workerGroups": [{"name": "g", "max": 1}],
            "drainTimeout": "5m",
            "connect": {"enabled": true, "idleTimeout": "30m"},
            "history": {},
            "warehouse": {},
        });
        let config = OperatorConfig { image: Some("tidepool".into()), ..OperatorConfig::default() };
        let mut world = World::new(0, 1, &[]);
        world.desired = Desired::new(&stored_cluster(spec), Arc::new(config)).unwrap();
        world.desired.adaptation = Some(Default::default());
        world.master.revision.clone_from(&world.desired.cluster.master.revision);
        let built = match role {
            Role::Connect => connect::pod(&world.build_context()),
            Role::Metastore => crate::cluster::warehouse::pod(&world.build_context()),
            _ => history::pod(&world.build_context()),
        };
        let server = PodView {
            uid: SERVER.into(),
            created: world.now - Duration::from_secs(600),
            node: Some("node".into()),
            ip: Some([10, 0, 0, 9].into()),
            container: ContainerState::Running { ready: true },
            ..PodView::from(&built.unwrap().unwrap())
        };
        let archive = Some(Health { is_open: true, ..Health::default() });
        let gateway = Some(GatewayReport { archive, ..GatewayReport::default() });
        let observed = Observed { gateway, ..world.observed(Some(Duration::ZERO)) };
        let mut scene = Self { world, observed, server: Some(server), lasted: Duration::ZERO };
        edit(&mut scene);
        let pods = &mut scene.observed.kubernetes.pods;
        pods.extend(scene.server.clone().map(Arc::new));
        pods.sort_by(|a, b| a.name.cmp(&b.name));
        scene
    }

    fn state(&self) -> ClusterState<'_> {
        self.state_at(self.world.now)
    }

    fn state_at(&self, now: Timestamp) -> ClusterState<'_> {
        Planner::default().state(&self.world.desired, &self.observed, now)
    }

    fn connect(&self) -> Connect {
        let mut connect = Connect::default();
        connect.observe(&self.state_at(self.world.now - self.lasted));
        connect.observe(&self.state());
        connect
    }

    fn pod(&mut self) -> &mut PodView {
        self.server.as_mut().unwrap()
    }

    fn snapshot(&mut self) -> &mut Snapshot {
        self.observed.spark.as_mut().unwrap()
    }

    fn gateway(&mut self) -> &mut GatewayReport {
        self.observed.gateway.as_mut().unwrap()
    }

    fn archive(&mut self) -> &mut Health {
        self.gateway().archive.as_mut().unwrap()
    }
}

fn unchanged(_: &mut Scene) {}

fn absent(scene: &mut Scene) {
    scene.server = None;
}

fn called(scene: &mut Scene) {
    scene.gateway().held = 1;
}

fn viewed(scene: &mut Scene) {
    scene.archive().is_viewed = true;
}

fn outdated(scene: &mut Scene) {
    scene.pod().revision = "earlier".into();
}

fn drained(scene: &mut Scene) {
    scene.pod().drain = true;
}

fn suspended(scene: &mut Scene) {
    scene.world.desired.cluster.suspend = true;
}

fn past_drain_timeout(scene: &mut Scene) {
    scene.lasted = Duration::from_secs(300);
}

fn starting(scene: &mut Scene) {
    scene.pod().container = ContainerState::Waiting;
}

fn on_a_lost_node(scene: &mut Scene) {
    scene.observed.lost.insert("node".into());
}

fn gateway_silent(scene: &mut Scene) {
    scene.observed.gateway = None;
}

fn with_work(scene: &mut Scene, tasks: u32, streams: bool) {
    let environment = tidepool_testkit::recording("4.1.2/driver-environment.json");
    let pod = Some(scene.pod().name.clone());
    let settings = Settings { pod, ..Settings::parse(environment.as_bytes()).unwrap() };
    let stages = Stages { runnable: [(0, tasks)].into(), ..Stages::default() };
    let work = Work { settings: Some(settings), stages: Some(stages), streams, ..Work::default() };
    scene.snapshot().work.insert("app-1".into(), work);
}

fn failed(scene: &mut Scene, seconds_ago: u64, reason: &str) {
    let at = Some(scene.world.now - Duration::from_secs(seconds_ago));
    let driver = scene.pod().driver.as_mut().unwrap();
    driver.takes_room = false;
    driver.end = Some(End { exit_code: Some(1), at, reason: reason.into(), ..End::default() });
}

/// One edit that makes all of these, in order.
macro_rules! all {
    ($($edit:expr),+) => {
        |scene: &mut Scene| {
            for edit in [$($edit as Edit),+] {
                edit(scene);
            }
        }
    };
}

fn verb(action: Option<Action>) -> &'static str {
    match action {
        None => "nothing",
        Some(Action::CreateServer(_)) => "create",
        Some(Action::DeleteServer { resource_version: None, .. }) => "delete",
        Some(Action::DeleteServer { .. }) => "delete if unchanged",
        Some(Action::ForceDelete { .. }) => "force",
        Some(other) => panic!("{other:?} is no action on a server"),
    }
}

#[test]
fn a_connect_server_is_deleted_only_when_no_call_can_be_using_it() {
    let table: &[(&str, Edit, &str)] = &[
        ("its gate is open", unchanged, "nothing"),
        ("its gate is closed", |scene| scene.gateway().closed = Some(SERVER.into()), "delete"),
        (
            "an earlier server's gate is closed",
            |scene| scene.gateway().closed = Some("other".into()),
            "nothing",
        ),
        ("the gateway is silent", gateway_silent, "nothing"),
        ("it is outdated", outdated, "nothing"),
        ("it has long been outdated", all!(outdated, past_drain_timeout), "nothing"),
        ("it is outdated before it has started", all!(outdated, starting), "delete if unchanged"),
        (
            "it serves a call before its kubelet says so",
            all!(outdated, starting, |scene| scene.gateway().calls = 1),
            "nothing",
        ),
        (
            "it may do so, for all that a silent gateway says",
            all!(outdated, starting, gateway_silent),
            "nothing",
        ),
        ("it is being drained", drained, "nothing"),
        ("its drain has timed out", all!(drained, past_drain_timeout), "delete"),
        ("its Cluster's drain has timed out", all!(suspended, past_drain_timeout), "delete"),
        ("its node is lost", on_a_lost_node, "force"),
        (
            "its master has forgotten it",
            |scene| _ = scene.snapshot().unlisted.insert(SERVER.into(), Finding::Forgotten),
            "delete",
        ),
        ("it has just failed, and a call waits", all!(called, |scene| failed(scene, 14, "Error")), "nothing"),
        ("it failed earlier, and a call waits", all!(called, |scene| failed(scene, 15, "Error")), "delete"),
        ("it failed earlier, and nobody calls", |scene| failed(scene, 500, "Error"), "nothing"),
        ("it has just failed, and was edited", all!(outdated, |scene| failed(scene, 0, "Error")), "delete"),
        ("a call waits, but it has not been admitted", all!(absent, called), "nothing"),
    ];
    for (case, edit, expected) in table {
        let scene = Scene::with_server(Role::Connect, *edit);
        let action = scene.connect().plan(&scene.state(), &Drivers::default(), scene.world.now);
        assert_eq!(verb(action), *expected, "{case}");
    }
}

#[test]
fn the_gate_closes_after_a_quiet_that_depends_on_what_waits_for_the_server() {
    let table: &[(&str, Edit, Option<u64>)] = &[
        ("nothing waits", unchanged, Some(1800)),
        ("its driver reports no task", |scene| with_work(scene, 0, false), Some(1800)),
        ("an update waits", outdated, Some(60)),
        ("a drain waits", drained, Some(60)),
        ("a suspension waits", suspended, Some(2)),
        ("it has tasks", all!(outdated, |scene| with_work(scene, 3, false)), None),
        ("it has a stream", all!(outdated, |scene| with_work(scene, 0, true)), None),
        ("the master is silent", |scene| scene.observed.spark = Err(Reason::MasterSlow.because("")), None),
        (
            "an update is overdue",
            all!(outdated, past_drain_timeout, |scene| with_work(scene, 0, true)),
            Some(2),
        ),
    ];
    for (case, edit, seconds) in table {
        let scene = Scene::with_server(Role::Connect, *edit);
        assert_eq!(scene.connect().notice(&scene.state(), None).close_after_seconds, *seconds, "{case}");
    }
}

#[test]
fn callers_are_refused_only_while_waiting_cannot_help() {
    let table: &[(&str, Edit, Reason, bool)] = &[
        ("nobody calls", absent, Reason::Asleep, false),
        ("a call waits", all!(absent, called), Reason::Waking, false),
        ("it starts", starting, Reason::Waking, false),
        ("it is ready", unchanged, Reason::Awake, false),
        ("it has just failed", |scene| failed(scene, 0, "Error"), Reason::ServerFailed, true),
        ("it has just run out of memory", |scene| failed(scene, 0, "OOMKilled"), Reason::OOMKilled, true),
        ("it failed earlier", |scene| failed(scene, 15, "Error"), Reason::ServerFailed, false),
    ];
    for (case, edit, reason, is_refused) in table {
        let scene = Scene::with_server(Role::Connect, *edit);
        let (connect, state) = (scene.connect(), scene.state());
        let (_, why) = connect.condition(&state, None, None).unwrap();
        assert_eq!(why.reason, *reason, "{case}");
        assert_eq!(connect.notice(&state, Some(&why)).refusal.is_some(), *is_refused, "{case}");
    }
}

#[test]
fn a_connect_server_takes_a_place_in_line_while_it_runs_or_is_called() {
    // Whether it has a claim, and whether that is admitted.
    let table: &[(&str, Edit, Option<bool>)] = &[
        ("nobody calls", absent, None),
        ("a call waits", all!(absent, called), Some(false)),
        ("it runs", unchanged, Some(true)),
        ("its failed pod is still there", all!(called, |scene| failed(scene, 0, "Error")), None),
    ];
    for (case, edit, expected) in table {
        let Scene { world, observed, .. } = Scene::with_server(Role::Connect, *edit);
        let claim = connect::claim(&world.desired, &observed.kubernetes, observed.gateway.as_ref(), &[]);
        assert_eq!(claim.map(|(_, is_admitted)| is_admitted), *expected, "{case}");
    }
}

#[test]
fn a_history_server_runs_exactly_while_someone_looks() {
    let table: &[(&str, Edit, &str)] = &[
        ("nobody looks", absent, "nothing"),
        ("someone looks", all!(absent, viewed), "create"),
        ("someone looks at a suspended Cluster", all!(absent, viewed, suspended), "nothing"),
        ("someone still looks", viewed, "nothing"),
        ("nobody looks any more", unchanged, "delete"),
        ("it is being deleted", |scene| scene.pod().deleting = true, "nothing"),
        ("the gateway is silent", gateway_silent, "nothing"),
        ("it is outdated", all!(viewed, outdated), "delete"),
        ("its Cluster is suspended", all!(viewed, suspended), "delete"),
        ("its node is lost", all!(viewed, on_a_lost_node), "force"),
    ];
    for (case, edit, expected) in table {
        let scene = Scene::with_server(Role::History, *edit);
        assert_eq!(verb(HistoryServer::default().plan(&scene.state(), scene.world.now)), *expected, "{case}");
    }
}

#[test]
fn the_history_condition_is_true_only_while_runs_are_kept() {
    let table: &[(&str, Edit, bool, Reason)] = &[
        ("nobody looks", absent, true, Reason::Asleep),
        ("its server runs", viewed, true, Reason::Awake),
        (
            "the archive is full",
            |scene| scene.archive().fault = Some("full".into()),
            false,
            Reason::ArchiveFailed,
        ),
        (
            "the archive has not opened",
            |scene| scene.archive().is_open = false,
            false,
            Reason::GatewayStarting,
        ),
        ("the gateway is silent", gateway_silent, false, Reason::GatewayStarting),
    ];
    for (case, edit, is_true, reason) in table {
        let scene = Scene::with_server(Role::History, *edit);
        let (status, why) = HistoryServer::default().condition(&scene.state(), None).unwrap();
        assert_eq!((status, why.reason), (*is_true, *reason), "{case}");
    }
}

// They come last, to have the macro.
mod metastore;
mod packages;
