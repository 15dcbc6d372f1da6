//! Which sets of Python packages are installed, kept and given up, and what their claims are told.

use tidepool_api::application::{Application, ValidApplication};
use tidepool_client::pods::Fault;

use super::*;
use crate::cluster::drivers::DriverRequest;
use crate::cluster::packages::{PackageSet, Packages};

fn job(package: &str) -> ValidApplication {
    let spec = json!({"cluster": "etl", "main": "a.py", "python": {"requirements": [package]}});
    (&Application::new(package, tidepool_testkit::typed(spec))).try_into().unwrap()
}

struct Shelf {
    scene: Scene,
    packages: Packages,
}

impl Shelf {
    fn new() -> Self {
        Self { scene: Scene::with_server(Role::History, absent), packages: Packages::default() }
    }

    /// One round, so many seconds after the last, with a waiting claim for each of these. Each new pod is starting.
    fn round(&mut self, seconds: u64, claims: &[&str]) -> String {
        self.scene.world.now += Duration::from_secs(seconds);
        let claim = |package: &&str| DriverRequest {
            order: (Timestamp::MIN, 0),
            pod: package.to_string(),
            application: Some(Arc::new(job(package))),
            has_pod: false,
            is_last_attempt: true,
        };
        self.scene.observed.claims = claims.iter().map(|package| (Arc::new(claim(package)), false)).collect();
        self.packages.observe(&self.scene.state());
        let actions = self.packages.plan_pods(&self.scene.state(), self.scene.world.now);
        let pods = &mut self.scene.observed.kubernetes.pods;
        let mut done = String::new();
        for action in actions {
            if let Action::InstallPackages(set) = &action {
                let pod = PodView::from(&set.pod(&self.scene.world.build_context()).unwrap());
                pods.push(Arc::new(PodView { uid: format!("{}-{}", pod.name, self.scene.world.now), ..pod }));
                done.push('+');
            } else {
                pods.retain(|pod| pod.uid != action.pod().unwrap().uid);
                done.push('-');
            }
        }
        done
    }

    fn all_become(&mut self, container: ContainerState, failure: Option<&str>) {
        for pod in
            self.scene.observed.kubernetes.pods.iter_mut().filter(|pod| pod.role == Some(Role::Packages))
        {
            let pod = Arc::make_mut(pod);
            (pod.container, pod.failure) = (container.clone(), failure.map(Box::from));
        }
    }

    fn told(&self, package: &str) -> Option<Reason> {
        self.packages.obstacles().get(package).map(|why| why.reason)
    }
}

const READY: ContainerState = ContainerState::Running { ready: true };

#[test]
fn a_set_is_installed_once_and_kept_for_a_daily_job() {
    let mut shelf = Shelf::new();
    assert_eq!(
        (shelf.round(0, &["a", "a"]).as_str(), shelf.told("a")),
        ("+", Some(Reason::InstallingPackages))
    );
    shelf.all_become(READY, None);
    assert_eq!((shelf.round(1, &["a"]).as_str(), shelf.told("a")), ("", None));
    assert_eq!(shelf.round(24 * 3600, &[]), "");
    assert_eq!((shelf.round(1, &["a"]).as_str(), shelf.told("a")), ("", None));
    assert_eq!(shelf.round(26 * 3600, &[]), "-");
}

#[test]
fn only_so_many_sets_are_installed_at_once_and_kept_unused() {
    let (mut shelf, all) = (Shelf::new(), ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"]);
    for expected in ["++++", "++++", "++"] {
        assert_eq!(shelf.round(1, &all), expected);
        assert_eq!(shelf.round(1, &all), "");
        shelf.all_become(READY, None);
    }
    assert_eq!(shelf.round(1, &["a"]), "-");
    assert_eq!((shelf.round(1, &["a"]).as_str(), shelf.told("a")), ("", None));
}

#[test]
fn a_failure_reaches_those_that_wait_and_a_later_job_gets_another_try() {
    let mut shelf = Shelf::new();
    shelf.round(0, &["a"]);
    shelf.all_become(ContainerState::Ended(Fault::new(None, "Error".into())), Some("no such package"));
    assert_eq!((shelf.round(1, &["a"]).as_str(), shelf.told("a")), ("", Some(Reason::PackagesFailed)));
    assert_eq!((shelf.round(10, &["a"]).as_str(), shelf.told("a")), ("-", Some(Reason::InstallingPackages)));
    assert_eq!(shelf.round(1, &["a"]), "+");
    shelf.all_become(ContainerState::Ended(Fault::new(None, "Evicted".into())), None);
    assert_eq!((shelf.round(1, &["a"]).as_str(), shelf.told("a")), ("-", Some(Reason::InstallingPackages)));
}

#[test]
fn the_clusters_packages_are_for_python_and_connect_and_only_variables_for_uv_make_another_set() {
    let mut cluster = Shelf::new().scene.world.desired.cluster;
    cluster.requirements = job("a").requirements;
    let id =
        |job: &ValidApplication| PackageSet::of(&cluster, &cluster.image_and_auth, job).map(|set| set.id);
    let plain = |main: &str| ValidApplication { main: main.into(), ..ValidApplication::default() };
    let with_variable = |name: &str| {
        let template =
            json!({"spec": {"containers": [{"name": "spark", "env": [{"name": name, "value": "b"}]}]}});
        ValidApplication {
            template: tidepool_api::template::Template::check("", &template).unwrap(),
            ..plain("a.py")
        }
    };
    assert_eq!(id(&plain("a.jar")), None);
    for same in [&job("a"), &with_variable("REGION"), &cluster.connect.as_ref().unwrap().server] {
        assert_eq!(id(same), id(&plain("a.py")));
    }
    for other in [job("a<2"), job("b"), with_variable("UV_DEFAULT_INDEX")] {
        assert_ne!(id(&other), id(&plain("a.py")));
    }
}
