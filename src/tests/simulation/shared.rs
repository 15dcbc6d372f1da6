//! What the program of a shared job does: it gets a session, needs the server's executor for a while, and then ends.

use serde_json::json;
use tidepool_client::pods::Role;

use super::kube::{Pod, cluster_of};
use super::world::World;

impl World {
    /// The UID of the Connect server's pod, and its application's ID.
    pub fn server_of(&self, c: usize) -> Option<(String, String)> {
        let pod = self.serving(c, Role::Connect)?;
        Some((pod.view.uid.clone(), pod.life.program.application.clone()?))
    }

    /// The jobs that have a session on the server with this UID.
    pub fn clients_of<'a>(&'a self, c: usize, server: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.kube
            .pods_of(c)
            .filter(move |pod| pod.life.is_up() && pod.life.program.session.as_deref() == Some(server))
    }

    /// Returns its exit code once it has one.
    pub fn run_shared_job(&mut self, name: &str) -> Option<i32> {
        let (c, now) = (cluster_of(name), self.now);
        let server = self.server_of(c);
        let Some(session) = self.life(name).program.session.clone() else { return self.open_session(name) };
        let Some((_, id)) = server.filter(|(uid, _)| *uid == session) else {
            self.note("shared job loses its server", || name.into());
            return Some(self.exit(name, 1));
        };
        let has_executor = self.sparks[c].application(&id).granted_cores() > 0;
        let program = &mut self.life(name).program;
        if program.exits_at.is_none() && has_executor && now >= program.works_until {
            program.exits_at = Some(now + program.afterwork);
        }
        if program.exits_at.is_none_or(|at| now < at) {
            return None;
        }
        self.note("shared job ends", || name.into());
        let code = i32::from(self.chance(0.4));
        Some(self.exit(name, code))
    }

    fn open_session(&mut self, name: &str) -> Option<i32> {
        let c = cluster_of(name);
        if !self.kube.pods[name].view.is_ready()
            && self.life(name).report.as_ref().is_none_or(|(_, it)| it["phase"] == "Running")
        {
            self.report(name, "Running", json!({"running": {}}), true);
        }
        match self.server_of(c).filter(|_| self.gateways[c].is_open()) {
            Some((uid, _)) => self.life(name).program.session = Some(uid),
            None if self.gateways[c].refuses() => return Some(self.exit(name, 1)),
            None => self.call_connect(c),
        }
        None
    }
}
