//! What an Application that waits in the drivers' line is told.

use tidepool_api::application::ValidApplication;

use super::*;
use crate::cluster::drivers::{Answer, DriverRequest};

/// The answer to one new claim, if it has one yet.
fn answer(world: &World) -> Option<Answer> {
    let application = ValidApplication { cores: 1, memory_mib: 1024, ..ValidApplication::default() };
    let claim = DriverRequest {
        order: (world.now, 0),
        pod: "job-1".into(),
        application: Some(Arc::new(application)),
        has_pod: false,
        is_last_attempt: true,
    };
    let observed =
        Observed { claims: vec![(Arc::new(claim), false)], ..world.observed(Some(Duration::ZERO)) };
    let mut planner = world.planner.clone();
    let state = planner.state(&world.desired, &observed, world.now);
    let requested = planner.request(&state);
    let all = |group: &GroupRequest| GroupGrant { slots: group.wanted, ..GroupGrant::default() };
    let groups = planner.with_drivers(&requested).groups.iter().map(all).collect();
    let grant = Grant { groups, queue_has_room: true, ..Grant::default() };
    let grant = planner.admit_drivers(&state, &requested, grant);
    planner.report(&state, &requested, &grant, &world.status).answers.remove("job-1")
}

#[test]
fn no_driver_is_admitted_while_the_config_map_with_its_guard_is_missing_or_going() {
    let mut world = World::new(1, 1, &[]);
    world.settle();
    assert_eq!(answer(&world), Some(Answer::Admitted));

    let at = world.children.0.iter().position(|child| child.kind == Kind::ConfigMap).unwrap();
    world.children.0[at].view.deleting = true;
    let while_going = answer(&world);
    assert!(
        matches!(&while_going, Some(Answer::Wait(why)) if why.message.contains("ConfigMap etl-client")),
        "{while_going:?}"
    );
    world.children.0.remove(at);
    assert_eq!(answer(&world), while_going);
}
