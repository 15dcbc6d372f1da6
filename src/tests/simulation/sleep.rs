//! Masters that sleep, and the drivers of people's own that wake them as the guard does.

use std::net::IpAddr;

use tidepool_testkit::model::Phase;

use super::promises::LOST_WORK;
use super::world::{SECOND, World};

/// In a frugal seed, work arrives only in the first part of each period, so that masters sleep while the faults go on.
const PERIOD: u64 = 90 * SECOND;
const BUSY_PART: u64 = 15 * SECOND;

impl World {
    pub fn is_lull(&self) -> bool {
        self.kube.is_frugal && self.now % PERIOD < PERIOD - BUSY_PART
    }

    pub fn is_asleep(&self, c: usize) -> bool {
        self.kube.is_frugal
            && self.is_serving(c)
            && !self.kube.templates.contains_key(&format!("c{c}-master"))
    }

    fn work_on(&self, c: usize) -> Option<&String> {
        let spark = &self.sparks[c];
        let application = spark.applications.iter().find(|app| app.is_live()).map(|app| &app.id);
        application.or(spark.drivers.iter().find(|driver| driver.known).map(|driver| &driver.id))
    }

    /// Says whether new work has to ask the gateway first, and if so makes it wait there.
    pub fn waits_for_master(&mut self, c: usize) -> bool {
        let must_ask =
            self.kube.is_frugal && (self.sparks[c].phase != Phase::Alive || self.work_on(c).is_none());
        self.gateways[c].has_waiting_driver |= must_ask && !self.is_lull();
        must_ask
    }

    pub fn run_waiting_driver(&mut self, c: usize) {
        let gateway = &mut self.gateways[c];
        if gateway.has_waiting_driver && gateway.ask_for_master() && self.sparks[c].phase == Phase::Alive {
            self.gateways[c].has_waiting_driver = false;
            let app = self.random_application();
            let id = self.sparks[c].submit(app);
            self.note("driver wakes its master", || format!("c{c} {id}"));
        }
    }

    /// Checked as the master's StatefulSet is scaled to zero, for the Cluster with this UID.
    pub fn check_sleep(&mut self, c: usize, owner: Option<&str>) {
        let cluster =
            self.kube.clusters[c].as_ref().filter(|cluster| cluster.metadata.uid.as_deref() == owner);
        let master = self.kube.pods_of(c).find(|pod| pod.is_master() && pod.life.is_up());
        let (Some(_), Some(master)) = (cluster.filter(|_| self.kube.is_frugal && self.is_serving(c)), master)
        else {
            return;
        };
        match self.work_on(c).filter(|_| !self.was_stopping(c) && !self.may_be_ended(c, &master.view)) {
            Some(id) => self.fail(format!("{LOST_WORK}: the master of c{c} was put to sleep under {id}")),
            None => self.note("master put to sleep", || format!("c{c}")),
        }
    }

    /// Whether the operator's wait at the gateway with this address is over, as it is if none listens there.
    pub fn has_news_at(&self, ip: IpAddr) -> bool {
        self.gateway_at(ip).is_none_or(|c| self.gateways[c].needs_operator())
    }
}
