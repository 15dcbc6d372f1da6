//! Pure: an executor's output. Spark's own page would show the command line at its top, and any range of bytes.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidepool_wire::secrets::hide_in_log;
use tidepool_wire::{Id, runs};

use super::html;

pub const PAGE_BYTES: u64 = 256 << 10;
/// Pages overlap, since each loses the lines that its ends cut.
const STEP_BYTES: u64 = 240 << 10;

/// As in the links that Spark makes.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Log {
    app_id: Option<String>,
    executor_id: Option<u32>,
    driver_id: Option<String>,
    log_type: Stream,
    /// Without it, the end.
    pub offset: Option<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Stream {
    Stdout,
    Stderr,
}

impl Log {
    pub fn parse(query: &str) -> Option<Self> {
        let log: Self = serde_urlencoded::from_str(query).ok()?;
        Id::is_valid(log.app_id.as_ref().xor(log.driver_id.as_ref())?).then_some(log)
    }

    /// The archive's run and stream.
    pub fn stream(&self) -> Option<(Id, Id)> {
        let stream = self.executor_id.map(|number| format!("{number}.{}", self.log_type).parse());
        Some((self.owner().parse().ok()?, stream.unwrap_or(Ok(runs::driver())).ok()?))
    }

    pub fn of_stream(run: &Id, stream: &Id) -> Option<Self> {
        Self::parse(&match stream.as_str().split_once('.') {
            Some((executor, kind)) => format!("appId={run}&executorId={executor}&logType={kind}"),
            None => format!("driverId={run}&logType=stdout"),
        })
    }

    fn owner(&self) -> &str {
        self.app_id.as_deref().or(self.driver_id.as_deref()).unwrap_or_default()
    }

    pub fn query(&self) -> String {
        serde_urlencoded::to_string(self).expect("its fields are flat")
    }

    /// On the master.
    pub fn path(&self, worker: &str) -> String {
        format!("/proxy/{worker}/log/?{}&byteLength={PAGE_BYTES}", self.query())
    }

    /// `reply` starts with `==== Bytes START-END of LENGTH of FILE ====`.
    pub fn page(&self, reply: &str, home: &str) -> Option<String> {
        let (heading, text) = reply.strip_prefix("==== Bytes ")?.split_once('\n')?;
        let mut numbers = heading.split([' ', '-']).filter_map(|word| word.parse::<u64>().ok());
        let start = numbers.next()?;
        let end = numbers.next()?;
        let length = numbers.next()?;
        Some(self.part(text, start..end, 0..length, home))
    }

    /// `text` is the bytes `start..end` of those that are `kept`.
    pub fn part(&self, text: &str, Range { start, end }: Range<u64>, kept: Range<u64>, home: &str) -> String {
        // A piece of a command line could not be told for one.
        let mut lines: Vec<_> = text.lines().skip((start > 0).into()).collect();
        lines.pop_if(|_| end < kept.end);
        let lines: Vec<_> = lines.into_iter().map(hide_in_log).collect();
        let cut = if start > 0 && start == kept.start { runs::cut_before(start) } else { String::new() };

        let from = |offset| format!("?{}", Self { offset, ..self.clone() }.query());
        let mut links = vec![("The cluster", home.into())];
        links.extend((start > kept.start).then(|| ("Earlier", from(Some(start.saturating_sub(STEP_BYTES))))));
        links.extend((end < kept.end).then(|| ("Later", from(Some(start + STEP_BYTES)))));
        links.push(("Latest", from(None)));
        let executor = self.executor_id.map(|number| format!("executor {number} of ")).unwrap_or_default();
        html::text(
            &format!("{} of {executor}{}", self.log_type, self.owner()),
            &links,
            &(cut + &lines.join("\n")),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_range_of_a_log_shows_a_secret_of_its_command_line() {
        let file = "Spark Executor Command: \"-Ddb.password=ZQZQ\" \"s3a://id:ZQZQ@bucket\"\nfirst\n";
        let log = Log::parse("appId=app-1&executorId=0&logType=stderr").unwrap();
        let page = |start: usize, end: usize| {
            log.page(
                &format!("==== Bytes {start}-{end} of {} of /a ====\n{}", file.len(), &file[start..end]),
                "",
            )
            .unwrap()
        };
        assert!(page(0, file.len()).contains("db.password") && page(1, file.len()).contains("first"));
        for (start, end) in (0..=file.len()).flat_map(|end| (0..=end).map(move |start| (start, end))) {
            assert!(!page(start, end).contains("ZQ"), "{start}..{end}");
        }
    }

    #[test]
    fn only_a_jobs_own_two_files_can_be_named() {
        for query in [
            "appId=..&executorId=0&logType=stderr",
            "appId=a&executorId=0&logType=conf",
            "self&logType=stdout",
        ] {
            assert!(Log::parse(query).is_none(), "{query}");
        }
    }
}
