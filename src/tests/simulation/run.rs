//! One seed's life: a time of faults, then a calm in which everything must come to rest.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tidepool_testkit::model::Spark;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::ports::Process;
use super::service::has_typo;
use super::world::{SECOND, TICK, World};
use crate::cluster::safeguard::{REMOVED, STALE_ACTIONS, Safeguard};
use crate::operator::{Reach, Scope, lead};
use crate::pods::OperatorConfig;

const FAULTS_LAST: u64 = 120 * SECOND;
/// Nothing races in the calm, so the world may move this far for each second of the operator's timers.
const STRIDE: u64 = 4 * SECOND;
/// Longer than any retry's wait.
const REST: u64 = 70 * SECOND;
/// Longer than a group is ever passed over, or an application written off.
const SETTLE_TIMEOUT: u64 = 2400 * SECOND;

pub struct Run {
    world: Arc<Mutex<World>>,
    /// With how many crashed before it.
    operator: Option<(u32, JoinHandle<anyhow::Result<()>>)>,
}

impl World {
    /// Runs `script` on virtual time, beside an operator from which a safeguard may be `removed`.
    pub fn run(self, removed: Option<Safeguard>, script: impl AsyncFnOnce(&mut Run)) -> Self {
        REMOVED.set(removed);
        let mut run = Run { world: Arc::new(Mutex::new(self)), operator: None };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.expect("a runtime").block_on(script(&mut run));
        REMOVED.set(None);
        let mut world =
            Arc::into_inner(run.world).expect("the operator has ended").into_inner().expect("no panic");
        (0..STALE_ACTIONS.take()).for_each(|_| *world.tally.entry("stale action skipped").or_default() += 1);
        world
    }
}

impl Run {
    pub fn world(&self) -> MutexGuard<'_, World> {
        tidepool_common::lock(&self.world)
    }

    pub async fn faults(&mut self) {
        let lives = if self.world().kube.is_frugal { 2 } else { 1 };
        self.pass(lives * FAULTS_LAST).await;
    }

    pub async fn whole_life(&mut self) {
        self.faults().await;
        self.world().calm_down();
        let clusters = 0..self.world().sparks.len();
        if self.world().kube.clusters.iter().flatten().any(has_typo) {
            // A mistyped shape is tried again and again, so there is no rest until it is mended.
            self.settle(World::unserved_application, false).await;
            clusters.clone().for_each(|c| self.world().note_service(c));
            clusters.clone().for_each(|c| self.world().roll_back(c, false));
        }
        self.settle(|world, c| world.unserved_application(c).or_else(|| world.stuck_job(c)), true).await;
        clusters.for_each(|c| self.world().note_service(c));
        self.world().note("all work ends", String::new);
        self.world().sparks.iter_mut().for_each(Spark::finish_all);
        self.world().mend_schedules();
        self.world().call_until_answered();
        self.settle(|world, c| world.held_up_job(c).or_else(|| world.unanswered_call(c)), false).await;
        self.world().remove_what_never_ends();
        self.settle(World::difference_from_spec, true).await;
    }

    pub async fn pass(&mut self, time: u64) {
        let until = self.world().now + time;
        while self.world().is_sound_before(until) {
            self.tick(TICK, TICK).await;
        }
    }

    /// Runs until nothing is `amiss`, and, if it `must_rest`, nothing has been written for a while.
    async fn settle(&mut self, amiss: fn(&World, usize) -> Option<String>, must_rest: bool) {
        let began = self.world().now;
        while self.world().broken.is_none() {
            self.tick(STRIDE, SECOND).await;
            let mut world = self.world();
            let rests = world.now >= REST + if must_rest { world.last_write.max(began) } else { began };
            let find = || (0..world.sparks.len()).find_map(|c| Some(format!("c{c}: {}", amiss(&world, c)?)));
            if rests && find().is_none() {
                return;
            }
            if world.now > began + SETTLE_TIMEOUT {
                let why = find().unwrap_or("the writes never stop".into());
                world.fail(format!("no convergence: {why}"));
            }
        }
    }

    /// The world moves on by `span`, and then the operator has `time`.
    async fn tick(&mut self, span: u64, time: u64) {
        // A request that has left lands before anything else happens.
        while std::mem::take(&mut self.world().in_flight) > 0 {
            sleep(Duration::from_millis(1)).await;
        }
        self.world().advance(span);
        self.tend_operator().await;
        sleep(Duration::from_millis(time)).await;
    }

    async fn tend_operator(&mut self) {
        let number = self.world().crashes;
        if let Some((_, task)) = self.operator.take_if(|(started, _)| *started != number) {
            task.abort();
        }
        if let Some((_, task)) = self.operator.take_if(|(_, task)| task.is_finished()) {
            let why = format!("the operator ended: {:?}", task.await);
            return self.world().fail(why);
        }
        let mut world = tidepool_common::lock(&self.world);
        if self.operator.is_none() && world.now >= world.operator_returns {
            world.kube.watches.end_stalls();
            let config = Arc::new(OperatorConfig {
                image: Some("tidepool".into()),
                agent: false,
                ..Default::default()
            });
            let scope =
                Scope { reach: Reach::Direct, max_pending: world.temper.max_pending, namespaces: &[] };
            let ports = Process { world: self.world.clone(), number }.ports();
            let task = tokio::spawn(async move { lead(ports, config, &scope, &Default::default()).await });
            self.operator = Some((number, task));
        }
    }
}
