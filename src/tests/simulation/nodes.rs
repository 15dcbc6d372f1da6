//! Nodes that evict a driver, and nodes that are lost.

use serde_json::json;
use tidepool_client::pods::Role;
use tidepool_testkit::{merged, typed};

use super::kube::Node;
use super::kubelet::Stage;
use super::world::{SECOND, World};

impl World {
    pub fn spoil_node(&mut self, c: usize) {
        let drivers = self.kube.pods_of(c).filter(|pod| pod.is(Role::Driver) && pod.life.takes_room());
        let drivers: Vec<_> = drivers.map(|pod| pod.view.name.clone()).collect();
        match self.rng.choice(drivers) {
            Some(driver) if self.chance(0.7) => self.evict_driver(&driver),
            _ if self.chance(0.4) => {
                let node = format!("n{}", self.rng.u32(0..3));
                self.lose_node(&node);
            }
            _ => {}
        }
    }

    fn pods_on(&self, node: &str) -> Vec<String> {
        let pods = self.kube.pods.values().filter(|pod| pod.view.node.as_deref() == Some(node));
        pods.map(|pod| pod.view.name.clone()).collect()
    }

    /// Nothing on it answers any more, but a driver counts as running until the Node is deleted.
    fn lose_node(&mut self, name: &str) {
        let node = self.kube.nodes[name];
        if node.lost_until.is_some() {
            return;
        }
        self.note("node lost", || name.into());
        let lost_until = Some(self.within(20 * SECOND, 150 * SECOND));
        self.kube.put_node(name, Node { lost_until, ..node });
        for pod in self.pods_on(name) {
            let life = self.life(&pod);
            if life.stage == Stage::Ended && life.report.is_none() {
                continue;
            }
            if self.kube.pods[&pod].is(Role::Driver) {
                self.lose_driver(&pod);
            }
            self.stop_process(&pod);
            let life = self.life(&pod);
            (life.stage, life.due, life.report) = (Stage::Lost, u64::MAX, None);
        }
    }

    /// A person deletes each lost Node in the end, and the garbage collector then ends its pods.
    pub fn replace_lost_nodes(&mut self) {
        let is_due = |node: &Node| node.lost_until.is_some_and(|until| until <= self.now);
        let Some((name, node)) = self.kube.nodes.iter().find(|(_, node)| is_due(node)) else { return };
        let (name, node) = (name.clone(), *node);
        self.note("node replaced", || name.clone());
        for pod in self.pods_on(&name) {
            if self.life(&pod).stage == Stage::Lost {
                self.collect_pod(&pod);
            }
        }
        self.kube.put_node(&name, Node { lost_until: None, ..node });
    }

    fn collect_pod(&mut self, name: &str) {
        if !self.kube.pods[name].is(Role::Driver) {
            self.kube.remove_pod(name);
            return;
        }
        let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"});
        // A Node that is tainted `out-of-service`, and not deleted, gives its pods no such condition.
        let ended = json!({"phase": "Failed", "conditions": self.chance(0.5).then_some([condition])});
        self.kube.edit_pod(name, |pod| {
            pod.status = typed(merged(json!(pod.status.take().unwrap_or_default()), ended))
        });
        self.mark_deleted(name);
        let now = self.now;
        let life = self.life(name);
        (life.stage, life.due) = (Stage::Ended, now);
    }
}
