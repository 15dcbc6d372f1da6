//! A range of time, as people write it.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SpanRelativeTo, Timestamp};
use serde::{Deserialize, Serialize};

use super::SHEET_SECONDS;

#[derive(clap::Args, Clone, Debug, Default, Deserialize)]
pub struct Span {
    /// How far back to look, such as 12h, or from when, such as 2026-01-31 or 2026-01-31T08:00+01:00 [default: 7d]
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Until when, written in the same way [default: now]
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
}

/// In seconds since 1970, and whole sheets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sheets(pub i64, pub i64);

impl Span {
    pub fn range(&self, now: Timestamp) -> Result<Range<Timestamp>> {
        let since = moment(self.since.as_deref().unwrap_or("7d"), now)?;
        let until = self.until.as_ref().map_or(Ok(now), |text| moment(text, now))?;
        ensure!(
            since < until,
            "the range is reversed or empty: since is {since:.0}, and until is {until:.0}"
        );
        Ok(since..until)
    }

    pub fn sheets(&self, now: Timestamp) -> Result<Sheets> {
        let Range { start: since, end: until } = self.range(now)?;
        let floor = |second: i64| second - second.rem_euclid(SHEET_SECONDS);
        Ok(Sheets(floor(since.as_second()), floor(until.as_second() + SHEET_SECONDS - 1)))
    }
}

/// A time with no offset is in UTC.
fn moment(text: &str, now: Timestamp) -> Result<Timestamp> {
    let ago = || {
        now.checked_sub(text.parse::<jiff::Span>()?.to_duration(SpanRelativeTo::days_are_24_hours())?.abs())
    };
    let civil = || text.parse::<DateTime>()?.to_zoned(TimeZone::UTC).map(|time| time.timestamp());
    let time = text.parse().or_else(|_| civil()).or_else(|_| ago()).ok();
    time.with_context(|| {
        format!("{text:?} is not a time: write it like 7d, 12h, 2026-01-31 or 2026-01-31T08:00Z")
    })
}
