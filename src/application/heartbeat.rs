//! Notices that a waiting `spark-submit` was killed. Only our own clock counts, since the submitter's may be anywhere.

use std::time::Duration;

use jiff::Timestamp;
use tidepool_api::application::HEARTBEAT_PERIOD;
use tidepool_common::time::elapsed;

/// From then on the API server itself is asked, since our watch may be behind.
const SUSPECT: Duration = Duration::from_secs(25);
/// For this long it must answer with the same beat. If it was away, the submitter could not write either.
const CONFIRM: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Heartbeat {
    last: Option<(String, Timestamp)>,
    /// The first and the latest of the API server's answers since.
    confirmed: Option<(Timestamp, Timestamp)>,
}

impl Heartbeat {
    pub fn is_suspect(&mut self, beat: Option<&String>, now: Timestamp) -> bool {
        if self.last.as_ref().map(|(last, _)| last) != beat {
            *self = Self { last: beat.map(|beat| (beat.clone(), now)), confirmed: None };
        }
        self.last.as_ref().is_some_and(|(_, since)| elapsed(*since, now) >= SUSPECT)
    }

    /// Takes the API server's word, or `None` if it gave none, and says whether the submitter is gone.
    pub fn has_stopped(&mut self, live: Option<&String>, now: Timestamp) -> bool {
        let is_same = live.is_some() && live == self.last.as_ref().map(|(last, _)| last);
        let unbroken = self.confirmed.filter(|(_, latest)| elapsed(*latest, now) < HEARTBEAT_PERIOD);
        self.confirmed = is_same.then(|| (unbroken.map_or(now, |(first, _)| first), now));
        self.confirmed.is_some_and(|(first, _)| elapsed(first, now) >= CONFIRM)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submitter_is_gone_only_once_it_could_have_written_and_did_not() {
        let (beat, time) = ("7".to_owned(), |second| Timestamp::from_second(second).unwrap());
        for (outage, gone_at) in [(0..0, 40), (20..300, 315)] {
            let mut heartbeat = Heartbeat::default();
            let is_gone = |second: &i64| {
                let live = Some(&beat).filter(|_| !outage.contains(second));
                heartbeat.is_suspect(Some(&beat), time(*second)) && heartbeat.has_stopped(live, time(*second))
            };
            assert_eq!((0..999).find(is_gone), Some(gone_at));
        }
    }
}
