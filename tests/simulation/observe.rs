//! Readings: the model's replies, put through the operator's own parsers. Whoever has an address answers.

use std::collections::BTreeMap;
use std::net::IpAddr;

use tidepool::api::reason::{Explanation, Reason};
use tidepool::spark::master::{Master, Standing};
use tidepool::spark::{Snapshot, application, driver, worker};

use crate::kube::key;
use crate::world::World;

impl World {
    /// The cluster whose master listens at this address.
    pub fn master_at(&self, ip: Option<IpAddr>) -> Option<usize> {
        let mut masters = self.kube.pods.values().filter(|pod| !pod.is_worker() && pod.life.is_up());
        masters
            .find(|pod| pod.life.ip == ip)
            .map(|pod| pod.cluster)
            .filter(|c| self.master_deaf_until[*c] <= self.now)
    }

    /// No answer is an empty one, which no parser accepts.
    fn get(&mut self, master: Option<IpAddr>, target: &str) -> Vec<u8> {
        let c = self.master_at(master).filter(|_| !self.chance(self.temper.lost_polls));
        c.and_then(|c| self.sparks[c].ask_master("GET", target))
            .map(|reply| reply.body.into())
            .unwrap_or_default()
    }

    pub fn read_master(&mut self, ip: Option<IpAddr>) -> Result<Snapshot, Explanation> {
        let mut master = Master::parse(&self.get(ip, "/json/"))?;
        for worker in master
            .workers
            .iter_mut()
            .filter(|w| w.state == Standing::Alive && self.sham_fences.contains(&w.id))
        {
            worker.state = Standing::Decommissioned;
        }
        let (applications, drivers, workers) = Default::default();
        Ok(Snapshot { at: self.time(), master, applications, drivers, workers, doubt: None })
    }

    pub fn read_pages(&mut self, c: usize, master: Option<IpAddr>, mut reading: Snapshot) -> Snapshot {
        for application in &reading.master.applications {
            let id = &application.id;
            match application::Page::parse(&self.get(master, &format!("/app/?appId={id}"))) {
                Ok(page) => {
                    reading.drivers.insert(id.clone(), self.ask_driver(master, id, &page));
                    reading.applications.insert(id.clone(), page);
                }
                Err(error) => reading.doubt = Some(Reason::BadReply.because(error.to_string())),
            }
        }
        reading.workers = self.read_workers(c, &reading.master);
        reading
    }

    fn ask_driver(&mut self, master: Option<IpAddr>, id: &str, page: &application::Page) -> driver::Report {
        let mut ask = |is_open: bool, page: &str| match is_open {
            true => self.get(master, &format!("/proxy/{id}/api/v1/applications/{id}/{page}")),
            false => Vec::new(),
        };
        let departures =
            driver::departures(&ask(!page.removed.is_empty(), "allexecutors")).unwrap_or_default();
        driver::Report {
            executor_size: driver::executor_size(&ask(page.is_short(), "environment")).ok(),
            runnable_tasks: driver::runnable_tasks(&ask(page.is_uncapped(), "stages?status=active")).ok(),
            left_nothing: departures
                .into_iter()
                .filter(|(_, left_files)| !left_files)
                .map(|((id, _), _)| id)
                .collect(),
        }
    }

    fn read_workers(&mut self, c: usize, master: &Master) -> BTreeMap<IpAddr, worker::Page> {
        let (pods, _) = self.operator.store.view(&key(c));
        let may_hold_files = |w: &&tidepool::spark::master::Worker| match w.state {
            Standing::Alive => w.cores_used == 0 && !master.applications.is_empty(),
            state => state == Standing::Decommissioned,
        };
        let is_ours =
            |ip: &IpAddr| pods.iter().any(|pod| pod.ip == Some(*ip) && pod.is_running() && !pod.deleting);
        let read = |ip: IpAddr| {
            let reply = self.sparks.iter().find_map(|spark| spark.ask_worker(&ip.to_string(), "/json/"));
            let reply = reply.filter(|_| !self.chance(self.temper.lost_polls))?;
            Some((ip, worker::Page::parse(reply.body.as_bytes()).ok()?))
        };
        master
            .workers
            .iter()
            .filter(may_hold_files)
            .filter_map(|w| w.host)
            .filter(is_ours)
            .filter_map(read)
            .collect()
    }
}
