//! Spark Connect's callers, and a model of the relay around the gateway's real gate.

use std::net::IpAddr;
use std::time::Duration;

use tidepool_client::pods::Role;
use tidepool_gateway::gate::Gate;
use tokio::time::Instant;

use super::kube::{Pod, cluster_of};
use super::promises::LOST_WORK;
use super::world::{SECOND, World};

const LONGEST_HOLD: u64 = 300 * SECOND;
/// A gate that its gateway's predecessor closed is open again, and the delete may be a freeze behind.
const NEW_GATE: u64 = 40 * SECOND;

#[derive(Default)]
pub struct Gateway {
    process: Option<Process>,
    /// A caller tries again and again, until a call of theirs is answered.
    is_awaited: bool,
    /// A driver of someone's own asks for the master.
    pub has_waiting_driver: bool,
}

struct Process {
    /// Of its pod.
    uid: String,
    started: u64,
    /// The gate's time at `started`.
    origin: Instant,
    gate: Gate,
    calls: Vec<Call>,
    /// A driver has asked for the master since the last exchange.
    wants_master: bool,
}

enum Call {
    Held {
        since: u64,
    },
    /// To the server's pod with this UID.
    Relayed {
        server: String,
        lasts_until: u64,
    },
}

impl Process {
    fn time(&self, now: u64) -> Instant {
        self.origin + Duration::from_millis(now - self.started)
    }
}

impl Gateway {
    /// Says whether the master is awake.
    pub fn ask_for_master(&mut self) -> bool {
        let Some(process) = &mut self.process else { return false };
        process.wants_master = true;
        process.gate.notice.is_master_awake
    }

    pub fn needs_operator(&self) -> bool {
        self.process.as_ref().is_none_or(|process| process.wants_master || process.gate.activity.held > 0)
    }

    /// Whether a call would reach the server.
    pub fn is_open(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.gate.activity.closed.is_none())
    }

    /// Whether a call would get an error, at once or after the client's retries.
    pub fn refuses(&self) -> bool {
        self.process.as_ref().is_none_or(|process| process.gate.notice.refusal.is_some())
    }
}

impl World {
    pub fn gateway_at(&self, ip: IpAddr) -> Option<usize> {
        (0..self.sparks.len())
            .find(|c| self.serving(*c, Role::Gateway).is_some_and(|pod| pod.life.ip == Some(ip)))
    }

    pub fn serving(&self, c: usize, role: Role) -> Option<&Pod> {
        self.kube.pods_of(c).find(|pod| pod.is(role) && pod.life.is_up())
    }

    pub fn call_connect(&mut self, c: usize) {
        let Some(process) = &mut self.gateways[c].process else { return };
        process.gate.enter();
        process.gate.activity.held += 1;
        process.calls.push(Call::Held { since: self.now });
        self.note("call", || format!("c{c}"));
    }

    /// The gateway's reply, if one listens at this address.
    pub fn tell_gateway(&mut self, ip: IpAddr, notice: &str) -> Option<String> {
        let c = self.gateway_at(ip)?;
        let process = self.gateways[c].process.as_mut()?;
        let mut activity =
            process.gate.update(serde_json::from_str(notice).expect("a notice"), process.time(self.now));
        activity.wants_master = std::mem::take(&mut process.wants_master);
        Some(serde_json::to_string(&activity).expect("JSON"))
    }

    pub fn run_gateways(&mut self) {
        for c in (0..self.sparks.len()).filter(|_| self.kube.has_connect).collect::<Vec<_>>() {
            let uid = self.serving(c, Role::Gateway).map(|pod| pod.view.uid.clone());
            let before = self.gateways[c].process.take().filter(|process| Some(&process.uid) == uid.as_ref());
            let Some(uid) = uid else { continue };
            let (origin, started) = (Instant::now(), self.now);
            let mut process = before.unwrap_or_else(|| Process {
                uid,
                started,
                origin,
                gate: Gate::new(origin),
                calls: Vec::new(),
                wants_master: false,
            });
            self.relay(c, &mut process);
            let calls_again = self.gateways[c].is_awaited && process.calls.is_empty();
            self.gateways[c].process = Some(process);
            if calls_again {
                self.call_connect(c);
            }
            self.run_waiting_driver(c);
        }
    }

    fn relay(&mut self, c: usize, process: &mut Process) {
        let server = self.server_of(c);
        let has_executor =
            server.as_ref().is_some_and(|(_, id)| self.sparks[c].application(id).granted_cores() > 0);
        for call in std::mem::take(&mut process.calls) {
            let was_held = matches!(call, Call::Held { .. });
            let next = match (call, &server) {
                (Call::Held { .. }, Some((uid, _))) if process.gate.activity.closed.is_none() => {
                    Some(Call::Relayed { server: uid.clone(), lasts_until: self.within(0, 20 * SECOND) })
                }
                (Call::Held { .. }, _) if process.gate.notice.refusal.is_some() => None,
                (Call::Held { since }, _) => {
                    (self.now < since + LONGEST_HOLD).then_some(Call::Held { since })
                }
                (Call::Relayed { server, .. }, now) if now.as_ref().is_none_or(|(uid, _)| *uid != server) => {
                    None
                }
                (Call::Relayed { lasts_until, .. }, _) if has_executor && self.now >= lasts_until => {
                    self.note("call answered", || format!("c{c}"));
                    self.gateways[c].is_awaited = false;
                    None
                }
                // Its caller gives up.
                (Call::Relayed { lasts_until, .. }, _) if self.now >= lasts_until + LONGEST_HOLD => None,
                (call, _) => Some(call),
            };
            if was_held && !matches!(next, Some(Call::Held { .. })) {
                process.gate.activity.held -= 1;
            }
            match next {
                Some(call) => process.calls.push(call),
                None => process.gate.leave(process.time(self.now)),
            }
        }
        let Some((uid, id)) = server else { return };
        let has_query = process.calls.iter().any(|call| matches!(call, Call::Relayed { .. }))
            || self.clients_of(c, &uid).any(|job| job.life.program.exits_at.is_none());
        let tasks = u32::from(has_query);
        let asks = &mut self.sparks[c].application_mut(&id).asks;
        if (asks.tasks, asks.executor_limit) != (Some(tasks), Some(tasks)) {
            asks.tasks = Some(tasks);
            self.sparks[c].set_executor_limit(&id, tasks);
        }
    }

    /// No server is stopped under a call, unless a timeout that a person chose has run out.
    pub fn check_door_deletion(&mut self, name: &str) {
        let (c, pod) = (cluster_of(name), &self.kube.pods[name]);
        if !pod.is(Role::Connect) || !pod.life.is_up() {
            return;
        }
        let is_in_flight =
            |call: &Call| matches!(call, Call::Relayed { server, .. } if *server == pod.view.uid);
        let process =
            self.gateways[c].process.as_ref().filter(|process| process.started + NEW_GATE < self.now);
        let has_job = self.clients_of(c, &pod.view.uid).next().is_some();
        if !process.is_some_and(|process| has_job || process.calls.iter().any(is_in_flight)) {
            return self.note("server put to sleep", || name.into());
        }
        if !self.may_be_ended(c, &pod.view) && !self.is_forgotten(pod) {
            self.fail(format!("{LOST_WORK}: {name} was deleted under a call or a shared job"));
        }
    }

    pub fn call_until_answered(&mut self) {
        for c in 0..self.sparks.len() {
            self.gateways[c].is_awaited = self.kube.has_connect && self.is_serving(c);
        }
    }

    pub fn unanswered_call(&self, c: usize) -> Option<String> {
        let gateway = &self.gateways[c];
        let notice = gateway.process.as_ref().map(|process| &process.gate.notice);
        let is_awaited = gateway.is_awaited || (gateway.has_waiting_driver && self.is_serving(c));
        is_awaited.then(|| format!("a call is never answered, and the gateway is told {notice:?}"))
    }
}
