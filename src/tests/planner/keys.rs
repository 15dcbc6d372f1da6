//! When a cluster takes its keys, and what it says until then.

use tidepool_api::valid::{ImageAndAuth, KeySet};

use super::*;
use crate::cluster::access::{self, secrets};
use crate::root_key::RootKey;

type Edit = fn(&mut World);

fn keys_of_master(world: &mut World) -> &mut Option<Box<KeySet>> {
    &mut world.master.image_and_auth.as_mut().unwrap().keys
}

fn of_an_earlier_release(world: &mut World) {
    *keys_of_master(world) = None;
}

fn restarted(world: &mut World) {
    of_an_earlier_release(world);
    world.master.revision = "earlier".into();
}

fn busy(world: &mut World) {
    world.drivers = json!([{"id": "driver-1", "state": "RUNNING", "cores": 1, "memory": 512, "worker": "w"}]);
}

/// What pods get now, and the reason and the message of `Authenticated`.
fn decide(edits: &[Edit]) -> (World, ImageAndAuth, String) {
    let mut world = World::new(0, 1, &[]);
    world.settle();
    edits.iter().for_each(|edit| edit(&mut world));
    let observed = world.observed(Some(Duration::ZERO));
    let state = Planner::default().state(&world.desired, &observed, world.now);
    let (_, why) = access::condition(&state);
    let (in_force, said) = (state.image_and_auth.clone(), format!("{}: {}", why.reason.name(), why.message));
    (world, in_force, said)
}

#[test]
fn an_upgrade_alone_closes_no_cluster_and_nothing_closes_a_busy_one() {
    let replaced: Edit = |world| world.master.is_marked_open = true;
    let asked_for: Edit = |world| world.desired.cluster.wants_keys = Some(true);
    let declined: Edit = |world| {
        world.desired.cluster.wants_keys = Some(false);
        world.desired.cluster.image_and_auth.keys = None;
    };
    let table: &[(&str, &[Edit], bool, &str)] = &[
        ("a new cluster", &[], true, "Closed"),
        ("after an upgrade", &[of_an_earlier_release], false, "or after `tidepool restart etl`"),
        ("after a restart", &[restarted], true, "Open"),
        ("after a restart, with a job", &[restarted, busy], false, "closes when no application is left"),
        ("its master has been replaced", &[of_an_earlier_release, replaced], true, "Open"),
        ("the same, with a job", &[of_an_earlier_release, replaced, busy], false, "Open"),
        ("the spec asks for it", &[of_an_earlier_release, asked_for], true, "Open"),
        ("the spec opts out", &[restarted, declined], false, "Disabled"),
        ("it opts out under a job", &[declined, busy], true, "Closed"),
    ];
    for (case, edits, gets_keys, words) in table {
        let (_, in_force, said) = decide(edits);
        assert_eq!(in_force.keys.is_some(), *gets_keys, "{case}");
        assert!(said.contains(words), "{case}: {said}");
    }
}

#[test]
fn keys_that_were_rotated_away_do_not_come_back_when_the_annotation_is_lost() {
    let rotated: Edit = |world| {
        let keys = world.desired.config.root_key.key_set(&world.desired.cluster.uid, "yesterday");
        *keys_of_master(world) = Some(keys.into());
    };
    let (world, in_force, _) = decide(&[rotated]);
    assert_eq!(Some(in_force), world.master.image_and_auth);
}

#[test]
fn the_address_for_notebooks_has_one_list_of_parameters() {
    for (tls, parameters) in
        [(json!(null), "/;authorization="), (json!({"name": "tls"}), "/;use_ssl=true;authorization=")]
    {
        let spec =
            json!({"image": "spark", "workerGroups": [], "connect": {"enabled": true, "tlsSecretRef": tls}});
        let config = crate::pods::OperatorConfig { image: Some("tidepool".into()), ..Default::default() };
        let desired = Desired::new(&stored_cluster(spec), Arc::new(config)).unwrap();
        let client = secrets::build(&BuildContext::of_spec(&desired.cluster, &desired.config)).remove(1);
        let address = String::from_utf8(client.data.unwrap().remove("SPARK_REMOTE").unwrap().0).unwrap();
        assert!(address.contains(&format!(":15002{parameters}")), "{address}");
    }
}

#[test]
fn keys_from_a_lost_root_key_stay_as_they_are_until_no_job_needs_them() {
    let lost: Edit = |world| {
        let keys = RootKey::new(b"lost").key_set(&world.desired.cluster.uid, "");
        *keys_of_master(world) = Some(keys.into());
    };
    for (edits, secrets_written, has_successor) in [(&[lost, busy][..], 0, true), (&[lost], 2, false)] {
        let (world, in_force, _) = decide(edits);
        let context = BuildContext { image_and_auth: &in_force, ..world.build_context() };
        assert_eq!(secrets::build(&context).len(), secrets_written);
        let config_map = access::CLIENT_CONFIG.build(&context).unwrap().unwrap().object;
        assert_eq!(config_map["data"]["successor.sha256"] != "", has_successor);
    }
}
