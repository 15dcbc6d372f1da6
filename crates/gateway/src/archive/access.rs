//! Pure: who may read the archive, and who may write which run.
//!
//! An agent says truly whose it is, since no job can read its key. But it ships whatever files its job has made, so
//! the names of runs and streams are the job's word.

use hyper::Method;
use serde::Deserialize;
use tidepool_wire::Id;
use tidepool_wire::key::is_same;
use tidepool_wire::runs::{self, Run};

use crate::Keys;
use crate::listener::Origin;

/// What a request's query says of its sender.
#[derive(Default, Deserialize)]
pub struct Credentials {
    key: Option<String>,
    driver: Option<Id>,
    /// WebHDFS has no other way to pass a key.
    #[serde(rename = "user.name")]
    user: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Caller {
    Reader,
    /// The agent of a worker.
    Worker,
    /// The agent of this driver.
    Driver {
        id: Id,
        is_guest: bool,
    },
}

/// `None` for a caller who may not make such a request at all.
pub fn identify(
    keys: &Keys,
    origin: Origin,
    method: &Method,
    path: &str,
    given: Credentials,
) -> Option<Caller> {
    let is = |given: &Option<String>, key: &str| given.as_ref().is_some_and(|given| is_same(given, key));
    if method != Method::POST {
        let is_history_server = path.starts_with("/webhdfs/") && is(&given.user, &keys.history);
        return (origin == Origin::Loopback || is_history_server).then_some(Caller::Reader);
    }
    match given.driver {
        Some(id) if is(&given.key, &keys.agent) => Some(Caller::Driver { id, is_guest: false }),
        Some(id) if is(&given.key, &keys.guest) && !runs::is_application(&id) => {
            Some(Caller::Driver { id, is_guest: true })
        }
        None if is(&given.key, &keys.agent) => Some(Caller::Worker),
        _ => None,
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Allowed,
    /// The run has no owner yet. It is allowed once the caller is recorded as that.
    Claim,
    /// It is another's. The write is dropped, and the agent goes on with its other runs.
    Dropped,
    /// The caller has the name of a driver that it is not.
    Impostor,
}

/// For a write to a `stream` of the run `target`, or without one to its record. `find` gives a run's record.
pub fn judge<'a>(
    caller: &Caller,
    target: &Id,
    stream: Option<&Id>,
    find: impl Fn(&Id) -> Option<&'a Run>,
) -> Verdict {
    let is_executors = |stream: &Id| stream.as_str().starts_with(|first: char| first.is_ascii_digit());
    match caller {
        Caller::Worker if runs::is_application(target) && stream.is_none_or(is_executors) => Verdict::Allowed,
        Caller::Reader | Caller::Worker => Verdict::Dropped,
        Caller::Driver { id, is_guest: true } if find(id).is_some_and(|own| !own.is_guest) => {
            Verdict::Impostor
        }
        Caller::Driver { id, is_guest } if id == target => {
            if *is_guest && find(id).is_none() {
                Verdict::Claim
            } else {
                Verdict::Allowed
            }
        }
        Caller::Driver { .. } if !runs::is_application(target) || stream.is_some_and(is_executors) => {
            Verdict::Dropped
        }
        Caller::Driver { id, .. } => match find(target) {
            Some(run) if run.driver.as_ref() == Some(id) => Verdict::Allowed,
            // One with a name is the driver of an Application that is called `app`.
            Some(run) if run.driver.is_some() || !run.name.is_empty() => Verdict::Dropped,
            _ => Verdict::Claim,
        },
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn id(text: &str) -> Id {
        text.parse().unwrap()
    }

    fn driver(name: &str, is_guest: bool) -> Caller {
        Caller::Driver { id: id(name), is_guest }
    }

    #[test]
    fn only_a_port_forward_reads_and_only_an_agent_writes() {
        use Origin::{Loopback, Network};
        for (origin, request, expected) in [
            (Loopback, "GET /uid/runs/job?", Some(Caller::Reader)),
            (Network, "GET /uid/runs/job?", None),
            (Network, "GET /uid/runs/job?key=agent", None),
            (Network, "GET /uid/usage?user.name=history", None),
            (Network, "GET /webhdfs/v1/uid?op=OPEN&user.name=history", Some(Caller::Reader)),
            (Network, "GET /webhdfs/v1/uid?op=OPEN&user.name=spark", None),
            (Loopback, "POST /uid/runs?", None),
            (Network, "POST /uid/runs?key=token", None),
            (Network, "POST /uid/runs?key=guest", None),
            (Network, "POST /uid/runs?key=guest&driver=app-1-0001", None),
            (Network, "POST /uid/runs?key=agent", Some(Caller::Worker)),
            (Network, "POST /uid/runs?key=agent&driver=job-1", Some(driver("job-1", false))),
            (Network, "POST /uid/runs?key=guest&driver=own", Some(driver("own", true))),
        ] {
            let (method, target) = request.split_once(' ').unwrap();
            let (path, query) = target.split_once('?').unwrap();
            let given = serde_urlencoded::from_str(query).unwrap();
            assert_eq!(
                identify(&Keys::named(), origin, &method.parse().unwrap(), path, given),
                expected,
                "{request}"
            );
        }
    }

    #[test]
    fn no_job_writes_to_the_record_of_another() {
        let run = |name| Run::new(id(name), Timestamp::MIN);
        let known = [
            run("job-1"),
            Run { driver: Some(id("job-1")), ..run("app-1") },
            Run { is_guest: true, ..run("own") },
        ];
        for (caller, target, stream, expected) in [
            (driver("job-1", false), "job-1", Some("driver"), Verdict::Allowed),
            (driver("job-1", false), "app-1", Some("events"), Verdict::Allowed),
            (driver("job-1", false), "app-1", Some("0.stdout"), Verdict::Dropped),
            (driver("job-2", false), "job-2", None, Verdict::Allowed),
            (driver("job-2", false), "app-2", None, Verdict::Claim),
            (driver("job-2", false), "job-1", None, Verdict::Dropped),
            (driver("job-2", false), "app-1", None, Verdict::Dropped),
            (driver("job-2", false), "app-1", Some("events"), Verdict::Dropped),
            (driver("own", true), "own", None, Verdict::Allowed),
            (driver("new", true), "new", None, Verdict::Claim),
            (driver("own", true), "job-1", Some("driver"), Verdict::Dropped),
            (driver("job-1", true), "job-1", None, Verdict::Impostor),
            (driver("job-1", true), "app-1", Some("events"), Verdict::Impostor),
            (Caller::Worker, "app-1", Some("0.stderr"), Verdict::Allowed),
            (Caller::Worker, "app-1", Some("driver.profile"), Verdict::Dropped),
            (Caller::Worker, "job-1", Some("0.stderr"), Verdict::Dropped),
        ] {
            let find = |wanted: &Id| known.iter().find(|run| run.id == *wanted);
            let verdict = judge(&caller, &id(target), stream.map(id).as_ref(), find);
            assert_eq!(verdict, expected, "{caller:?} writes {stream:?} of {target}");
        }
    }
}
