//! Pure: what a cluster's pods requested, and for whom. The operator writes sheets, and the archive keeps and adds them up.
//!
//! Sheets are stored, so their fields are only added, with a default.

mod report;
mod when;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::report::{Gap, Query, Report, Row, cells, csv, header};
pub use self::when::Span;

/// A sheet ends at a multiple of this many seconds, or with the leader that wrote it. No two overlap.
pub const SHEET_SECONDS: i64 = 600;
/// Further lines of a sheet are counted under [`OTHERS`], and further bursts are left out.
const MOST_LINES: usize = 1000;
const OTHERS: &str = "(others)";

/// Of cores, of bytes of memory and of GPUs.
pub type Amounts = [f64; 3];

pub fn add(sum: &mut Amounts, more: Amounts) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
pub enum State {
    /// By a driver or an executor.
    Held,
    /// The rest of a worker.
    Idle,
    /// A master, a gateway or a history server.
    #[default]
    Service,
    /// A worker, while nobody read its master.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub role: String,
    pub state: State,
    pub queue: String,
    pub application: String,
    pub user: String,
    pub labels: BTreeMap<String, String>,
}

/// A stretch in which an application had or lacked executors. It may go on in the next sheet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DemandSpan {
    pub application: String,
    pub start: i64,
    /// The most of Spark's cores that it had and lacked at once.
    pub cores: u32,
    /// The most that it had.
    pub held: u32,
    pub core_seconds: u64,
}

/// One sheet: the usage of up to ten minutes. Times are seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UsageInterval {
    pub start: i64,
    pub end: i64,
    /// Those in which no pod can have come and gone unseen.
    pub observed_seconds: i64,
    /// In order. Amounts are multiplied by seconds.
    pub lines: Vec<(Account, Amounts)>,
    pub bursts: Vec<DemandSpan>,
    /// How many workers registered, and the seconds that they took in all.
    pub startups: (u32, f64),
}

impl UsageInterval {
    pub fn is_closed(&self) -> bool {
        self.end % SHEET_SECONDS == 0 && self.end > self.start
    }

    pub fn charge(&mut self, account: Account, amounts: Amounts) {
        match self.lines.binary_search_by(|(known, _)| known.cmp(&account)) {
            Ok(at) => add(&mut self.lines[at].1, amounts),
            Err(_) if self.lines.len() >= MOST_LINES && account.application != OTHERS => {
                let application = OTHERS.into();
                let user = OTHERS.into();
                self.charge(Account { application, user, labels: BTreeMap::new(), ..account }, amounts);
            }
            Err(at) => self.lines.insert(at, (account, amounts)),
        }
    }

    pub fn note(&mut self, burst: DemandSpan) {
        let is_full = self.bursts.len() >= MOST_LINES;
        match self
            .bursts
            .iter_mut()
            .find(|known| (known.start, &known.application) == (burst.start, &burst.application))
        {
            Some(known) => known.join(&burst),
            None if is_full => {}
            None => self.bursts.push(burst),
        }
    }
}

impl DemandSpan {
    fn join(&mut self, more: &Self) {
        self.cores = self.cores.max(more.cores);
        self.held = self.held.max(more.held);
        self.core_seconds += more.core_seconds;
    }
}

#[cfg(test)]
mod tests;
