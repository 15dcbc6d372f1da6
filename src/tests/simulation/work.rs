//! The applications and drivers that people run.

use tidepool_testkit::model::{App, Files, Phase, Profile};

use super::world::World;

/// More than a worker has once its memory has been lowered.
const LARGE_MB: u32 = 1500;

impl World {
    pub fn random_application(&mut self) -> App {
        let (executors, cores) = (self.rng.u32(1..=4), self.rng.u32(1..=2));
        let app = match self.rng.u32(0..30) {
            0 => App { tasks: self.rng.bool().then_some(executors * 2), ..App::uncapped(cores) },
            1 => App::capped(1, cores).memory_mb(9000),
            2 => App { executor_cores: None, ..App::capped(executors, cores) },
            3 => App { tasks: None, ..App::capped(executors, cores) },
            4..12 => App::capped(executors, cores),
            20 | 21 => App::dynamic(executors, cores).memory_mb(LARGE_MB),
            22 => App::capped(executors, cores).memory_mb(LARGE_MB),
            23 | 24 => App { gpus: 1, ..App::dynamic(executors, cores) },
            25 | 26 => {
                let profile = Profile { executors, memory_mb: LARGE_MB, gpus: self.rng.u32(0..=1) };
                App { profile: Some(profile), ..App::dynamic(self.rng.u32(0..3), cores) }
            }
            27 => {
                let app = if self.rng.bool() { App::uncapped(cores) } else { App::capped(2, cores) };
                App { barrier: Some(executors + 1), tasks: Some(executors + 1), ..app }
            }
            28 => App { fails: true, ..App::capped(executors, cores) },
            29 => App { is_unreadable: true, ..App::dynamic(executors, cores) },
            _ => App::dynamic(executors, cores),
        };
        App { shuffles: self.rng.bool(), hands_on: self.rng.bool(), ..app }
    }

    pub fn work(&mut self, c: usize) {
        if self.waits_for_master(c) || self.sparks[c].phase != Phase::Alive {
            return;
        }
        let spark = &self.sparks[c];
        let live: Vec<_> = spark.applications.iter().filter(|app| app.is_live()).collect();
        let crowded = live.len() >= 3;
        let app = self.rng.choice(live);
        // Few applications are ever in this state, so one that is mostly makes use of it.
        let can_hand_on =
            app.is_some_and(|app| app.asks.hands_on && app.asks.shuffles && app.granted().count() > 1);
        let app = app.map(|app| (app.id.clone(), app.asks.executor_limit.is_some()));
        let driver = self.rng.choice(&spark.drivers).map(|driver| driver.id.clone());
        let fenced = self.rng.choice(&spark.fenced).cloned();
        let what = match (self.rng.u32(0..12), app, driver, fenced) {
            (roll, Some((id, true)), ..) if roll < 2 || (can_hand_on && roll < 9) => {
                let limit = if roll < 2 { self.rng.u32(0..5) } else { 1 };
                self.sparks[c].set_executor_limit(&id, limit);
                if self.sparks[c]
                    .application(&id)
                    .executors
                    .iter()
                    .any(|it| !it.wrote && it.files == Files::Wanted)
                {
                    self.note("files handed on", String::new);
                }
                format!("{id} wants {limit} executors")
            }
            (2, Some((id, true)), ..) => {
                self.sparks[c].clean_shuffles(&id);
                format!("{id} cleans its shuffles")
            }
            (roll, Some((id, _)), ..) if roll < 6 || (crowded && roll < 9) => {
                self.sparks[c].finish(&id);
                format!("{id} ends")
            }
            (9.., _, Some(id), _) => {
                self.sparks[c].finish_driver(&id);
                format!("{id} ends")
            }
            (10, .., Some(id)) => {
                self.sparks[c].migrate(&id);
                format!("the executors on {id} have moved their blocks")
            }
            (11, ..) => {
                let (id, job) =
                    (self.sparks[c].submit_driver(1, 512), self.rng.bool().then(|| App::dynamic(1, 1)));
                self.sparks[c].drivers.last_mut().expect("the new driver").job = job;
                id
            }
            _ => {
                let app = self.random_application();
                format!("{} {app:?}", self.sparks[c].submit(app.clone()))
            }
        };
        self.note("work", || format!("c{c} {what}"));
    }
}
