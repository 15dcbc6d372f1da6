//! When the metastore starts and goes, and what drivers are told of it.

use tidepool_client::pods::Fault;

use super::*;
use crate::cluster::warehouse::Metastore;

fn wanted(scene: &mut Scene) {
    scene.gateway().wants_metastore = true;
}

fn ended(scene: &mut Scene) {
    scene.pod().container = ContainerState::Ended(Fault::new(None, "Completed".into()));
}

fn failed(scene: &mut Scene) {
    ended(scene);
    scene.pod().failure = Some("wrong password".into());
}

fn a_while(scene: &mut Scene) {
    scene.lasted = Duration::from_secs(20);
}

fn metastore(scene: &Scene) -> Metastore {
    let mut metastore = Metastore::default();
    metastore.observe(&scene.state_at(scene.world.now - scene.lasted));
    metastore.observe(&scene.state());
    metastore
}

fn plan(scene: &Scene, metastore: &Metastore) -> &'static str {
    verb(metastore.plan_pod(&scene.state(), true, scene.world.now))
}

#[test]
fn a_metastore_starts_for_a_driver_and_goes_only_once_it_has_ended_or_is_outdated() {
    let table: &[(&str, Edit, &str)] = &[
        ("nobody asks", absent, "nothing"),
        ("a driver asks", all!(absent, wanted), "create"),
        ("a driver asks after its Cluster has drained", all!(absent, wanted, suspended), "nothing"),
        ("it runs, and nobody asks", unchanged, "nothing"),
        ("it runs, and the gateway is silent", gateway_silent, "nothing"),
        (
            "it is being deleted, and a driver asks",
            all!(wanted, |scene: &mut Scene| scene.pod().deleting = true),
            "nothing",
        ),
        ("it has ended", ended, "delete"),
        ("it is outdated", outdated, "delete"),
        ("it has just failed", all!(failed, wanted), "nothing"),
        ("it failed a while ago", all!(failed, a_while), "nothing"),
        ("it failed a while ago, and a driver asks", all!(failed, a_while, wanted), "delete"),
        ("it failed long ago", all!(failed, past_drain_timeout), "delete"),
        ("its node is lost", on_a_lost_node, "force"),
    ];
    for (case, edit, expected) in table {
        let scene = Scene::with_server(Role::Metastore, *edit);
        assert_eq!(plan(&scene, &metastore(&scene)), *expected, "{case}");
    }
}

#[test]
fn it_starts_unasked_only_until_it_has_been_seen_to_work_also_under_a_new_leader() {
    let scene = Scene::with_server(Role::Metastore, absent);
    for (reason, expected) in [("Asleep", "nothing"), ("Waking", "create"), ("MetastoreFailed", "create")] {
        let condition = json!({"type": "Warehouse", "status": "True", "reason": reason, "message": "", "lastTransitionTime": scene.world.now});
        let previous = tidepool_api::status::ClusterStatus {
            observed_generation: scene.world.desired.cluster.generation,
            conditions: vec![tidepool_testkit::typed(condition)],
            ..Default::default()
        };
        let mut metastore = Metastore::default();
        metastore.recall(&scene.state(), &previous);
        assert_eq!(plan(&scene, &metastore), expected, "{reason}");
        metastore.observe(&Scene::with_server(Role::Metastore, unchanged).state());
        assert_eq!(plan(&scene, &metastore), "nothing", "{reason}");
    }
}

#[test]
fn a_driver_gets_the_address_only_of_a_current_metastore_and_a_fresh_failure_at_once() {
    let table: &[(&str, Edit, bool, bool)] = &[
        ("it runs", unchanged, true, false),
        ("it has another database", outdated, false, false),
        ("it has ended", ended, false, false),
        ("it has just failed", failed, false, true),
        ("it is about to be tried again", all!(failed, a_while), false, false),
    ];
    for (case, edit, has_address, has_failed) in table {
        let scene = Scene::with_server(Role::Metastore, *edit);
        let notice = metastore(&scene).notice(&scene.state()).unwrap();
        assert_eq!((notice.address.is_some(), notice.has_failed), (*has_address, *has_failed), "{case}");
    }
}
