//! Pure: which sessions are idle, and which queries have lost their client.
//!
//! Spark can tell neither. Its own timeout ends a session together with its streaming queries, so the server runs
//! without one. And it treats a client that has died like one that has paused in the middle of a result, so a shorter
//! `detachedTimeout` would cut off the second. The gateway sees the calls and the connections, and so it decides.
//!
//! A shared job's sessions last exactly as long as its pod, of which the operator tells.
//!
//! A new gateway knows only the sessions that have called it. It ends no other, so forgetting loses no work.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tidepool_wire::exchange::{Callers, JOB_USER_PREFIX};
use tokio::time::Instant;

/// How long a query waits for its client to come back on another connection. A client that cannot connect tries
/// again after about 17, 70 and 130 seconds.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(150);
/// Beyond these limits nothing more is noted, which leaves a session to end with its server and a query to Spark.
const MOST_SESSIONS: usize = 10_000;
const MOST_QUERIES_OF_A_SESSION: usize = 1_000;
/// With the longest IDs, these still fit the report.
const MOST_JOBS_REPORTED: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(pub u64);

/// Spark knows a session by both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionKey {
    pub user: String,
    pub id: String,
}

impl SessionKey {
    /// The pod of the shared job that it belongs to.
    fn job(&self) -> Option<&str> {
        self.user.strip_prefix(JOB_USER_PREFIX)
    }
}

/// What a call is about.
#[derive(Debug, PartialEq)]
pub struct Subject {
    pub session: SessionKey,
    pub effect: Option<Effect>,
}

/// A query is named by its operation's ID.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// It starts the query, or asks for more of its result.
    AttachesTo(String),
    /// It says that part of the result has been read. It may arrive after the query has finished.
    Reads(String),
    Finishes(String),
    EndsSession,
}

/// What is to be done on the server.
#[derive(Debug, PartialEq)]
pub enum Chore {
    /// End this session, unless it has a streaming query.
    Expire(SessionKey),
    /// End this session with all of its queries, since its job has ended.
    Release(SessionKey),
    Interrupt {
        session: SessionKey,
        operation_id: String,
    },
}

#[derive(Default)]
pub struct Sessions(BTreeMap<SessionKey, Session>);

struct Session {
    calls_in_flight: u32,
    /// When its last call ended, or it last fell due.
    quiet_since: Instant,
    /// Whether it has had no call since it last fell due.
    is_due: bool,
    /// Whether its client has ended it.
    is_released: bool,
    /// It was here at the last exchange, so the operator has seen its job's pod before its next notice.
    predates_notice: bool,
    has_outlived_job: bool,
    /// Its unfinished queries.
    queries: BTreeMap<String, Client>,
}

#[derive(Clone, Copy, PartialEq)]
enum Client {
    On(ConnectionId),
    GoneSince(Instant),
}

impl Sessions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Says whether the call was noted, in which case [`Self::leave`] must follow.
    pub fn enter(&mut self, subject: &Subject, connection: ConnectionId, now: Instant) -> bool {
        if self.0.len() >= MOST_SESSIONS && !self.0.contains_key(&subject.session) {
            return false;
        }
        let session = self.0.entry(subject.session.clone()).or_insert(Session {
            calls_in_flight: 0,
            quiet_since: now,
            is_due: false,
            is_released: false,
            predates_notice: false,
            has_outlived_job: false,
            queries: BTreeMap::new(),
        });
        session.calls_in_flight += 1;
        session.is_due = false;
        match &subject.effect {
            Some(Effect::AttachesTo(query) | Effect::Reads(query)) if session.queries.contains_key(query) => {
                session.queries.insert(query.clone(), Client::On(connection));
            }
            Some(Effect::AttachesTo(query)) if session.queries.len() < MOST_QUERIES_OF_A_SESSION => {
                session.queries.insert(query.clone(), Client::On(connection));
            }
            Some(Effect::Finishes(query)) => drop(session.queries.remove(query)),
            Some(Effect::EndsSession) => session.is_released = true,
            _ => {}
        }
        true
    }

    pub fn leave(&mut self, key: &SessionKey, now: Instant) {
        let Some(session) = self.0.get_mut(key) else { return };
        session.calls_in_flight -= 1;
        session.quiet_since = now;
        if session.is_released && session.calls_in_flight == 0 {
            self.0.remove(key);
        }
    }

    pub fn has_query_on(&self, connection: ConnectionId) -> bool {
        let mut clients = self.0.values().flat_map(|session| session.queries.values());
        clients.any(|client| *client == Client::On(connection))
    }

    /// Notes that a connection was ended from the client's side.
    pub fn disconnect(&mut self, connection: ConnectionId, now: Instant) {
        for client in self.0.values_mut().flat_map(|session| session.queries.values_mut()) {
            if *client == Client::On(connection) {
                *client = Client::GoneSince(now);
            }
        }
    }

    /// Is called at each exchange, with the pods of the shared jobs that run, if the operator is sure of them.
    pub fn follow_jobs(&mut self, running: Option<&BTreeSet<String>>) {
        for (key, session) in &mut self.0 {
            let has_ended = key.job().zip(running).is_some_and(|(pod, running)| !running.contains(pod));
            session.has_outlived_job |= has_ended && session.predates_notice;
            session.predates_notice = true;
        }
    }

    pub fn callers(&self) -> Callers {
        let mut callers = Callers::default();
        for (key, _) in self.0.iter().filter(|(_, session)| session.calls_in_flight > 0) {
            match key.job() {
                Some(pod) if callers.jobs.len() < MOST_JOBS_REPORTED => drop(callers.jobs.insert(pod.into())),
                _ => callers.others += 1,
            }
        }
        callers
    }

    /// Notes that the server has ended a session. A call to it may be in flight still, if its client was cut off.
    pub fn note_release(&mut self, key: &SessionKey) {
        let Some(session) = self.0.get_mut(key) else { return };
        session.is_released = true;
        if session.calls_in_flight == 0 {
            self.0.remove(key);
        }
    }

    /// What has fallen due. A session that is not then removed falls due again after another `idle_timeout`.
    pub fn take_chores(&mut self, idle_timeout: Option<Duration>, now: Instant) -> Vec<Chore> {
        let is_abandoned =
            |client: Client| matches!(client, Client::GoneSince(since) if now - since >= RECONNECT_TIMEOUT);
        let mut chores = Vec::new();
        for (key, session) in &mut self.0 {
            for (operation_id, _) in session.queries.extract_if(.., |_, client| is_abandoned(*client)) {
                chores.push(Chore::Interrupt { session: key.clone(), operation_id });
            }
            let is_quiet = idle_timeout.is_some_and(|timeout| now - session.quiet_since >= timeout);
            if session.has_outlived_job && !session.is_released {
                chores.push(Chore::Release(key.clone()));
            } else if is_quiet && session.calls_in_flight == 0 && key.job().is_none() {
                session.is_due = true;
                session.quiet_since = now;
                chores.push(Chore::Expire(key.clone()));
            }
        }
        chores
    }

    /// Forgets a session that fell due, unless it has had a call since. Says whether it did.
    pub fn remove_if_due(&mut self, key: &SessionKey) -> bool {
        let is_due = self.0.get(key).is_some_and(|session| session.is_due);
        if is_due {
            self.0.remove(key);
        }
        is_due
    }

    /// Forgets the sessions of a server that has gone.
    pub fn clear(&mut self) {
        self.0.retain(|_, session| session.calls_in_flight > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Option<Duration> = Some(Duration::from_secs(60));

    fn key() -> SessionKey {
        SessionKey { user: "ann".into(), id: "a".into() }
    }

    fn call(sessions: &mut Sessions, effect: Option<Effect>, connection: u64, now: Instant) {
        assert!(sessions.enter(&Subject { session: key(), effect }, ConnectionId(connection), now));
        sessions.leave(&key(), now);
    }

    #[test]
    fn a_session_is_idle_only_from_the_end_of_its_last_call_and_a_late_call_saves_it() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut sessions = Sessions::default();
        sessions.enter(&Subject { session: key(), effect: None }, ConnectionId(0), at(0));
        assert_eq!(sessions.take_chores(TIMEOUT, at(100)), []);
        sessions.leave(&key(), at(100));
        assert_eq!(sessions.take_chores(TIMEOUT, at(159)), []);
        assert_eq!(sessions.take_chores(None, at(160)), [], "the operator has yet to name the timeout");
        assert_eq!(sessions.take_chores(TIMEOUT, at(160)), [Chore::Expire(key())]);

        call(&mut sessions, None, 0, at(161));
        assert!(!sessions.remove_if_due(&key()));
        assert_eq!(sessions.take_chores(TIMEOUT, at(221)), [Chore::Expire(key())]);
        assert!(sessions.remove_if_due(&key()) && sessions.is_empty());
    }

    #[test]
    fn a_jobs_session_ends_with_its_pod_and_no_sooner() {
        let key = SessionKey { user: format!("{JOB_USER_PREFIX}job-1"), id: "a".into() };
        let (start, mut sessions) = (Instant::now(), Sessions::default());
        sessions.enter(&Subject { session: key.clone(), effect: None }, ConnectionId(0), start);
        assert_eq!(sessions.callers(), Callers { jobs: ["job-1".into()].into(), others: 0 });
        sessions.leave(&key, start);
        let mut chores_after = |running: Option<BTreeSet<String>>| {
            sessions.follow_jobs(running.as_ref());
            sessions.take_chores(TIMEOUT, start + Duration::from_hours(9))
        };
        assert_eq!(chores_after(Some([].into())), [], "this notice may be older than the pod");
        assert_eq!(chores_after(Some(["job-1".into()].into())), []);
        assert_eq!(chores_after(None), []);
        assert_eq!(chores_after(Some([].into())), [Chore::Release(key.clone())]);
        sessions.note_release(&key);
        assert!(sessions.is_empty());
    }

    #[test]
    fn a_query_is_interrupted_within_three_minutes_only_if_its_last_connection_has_gone() {
        let query = || "q".to_owned();
        let start = Instant::now();
        for (later_calls, is_interrupted) in [
            (vec![], true),
            (vec![(Effect::Reads(query()), 0)], true),
            (vec![(Effect::Reads(query()), 1)], false),
            (vec![(Effect::AttachesTo(query()), 1)], false),
            (vec![(Effect::Finishes(query()), 0), (Effect::Reads(query()), 0)], false),
            (vec![(Effect::EndsSession, 0)], false),
        ] {
            let case = format!("{later_calls:?}");
            let mut sessions = Sessions::default();
            call(&mut sessions, Some(Effect::AttachesTo(query())), 0, start);
            for (effect, connection) in later_calls {
                call(&mut sessions, Some(effect), connection, start);
            }
            sessions.disconnect(ConnectionId(0), start);
            let chores = sessions.take_chores(None, start + Duration::from_secs(170));
            assert_eq!(chores.len(), usize::from(is_interrupted), "{case}");
        }
    }
}
