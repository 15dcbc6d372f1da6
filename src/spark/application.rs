//! The master's HTML page for one application, which is the only place where it shows demand.
//!
//! Spark escapes the names that users choose, so text with a `<` in it is always Spark's own.

use memchr::memmem;

use super::Unexpected;
use super::exit::Exit;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    /// `spark.cores.max`, or the master's default for it.
    pub core_cap: Option<u32>,
    pub cores_granted: u32,
    /// Finite only under dynamic allocation.
    pub executor_limit: Option<u32>,
    pub executors_granted: u32,
    /// Known once the application has had an executor.
    pub executor_cores: Option<u32>,
    /// Oldest first. A restarted master forgets those that have gone.
    pub executors: Vec<Executor>,
}

/// A row of the page, whichever table it is in.
#[derive(Clone, Debug, PartialEq)]
pub struct Executor {
    pub id: u32,
    pub worker: String,
    pub cores: u32,
    pub profile: u32,
    pub state: State,
    /// It is in the table of removed executors.
    pub is_removed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Granted,
    /// By itself, which an idle one does too. With how, once its log has been read.
    Exited(Option<Exit>),
    /// With its worker.
    Lost,
    /// Killed or decommissioned.
    Stopped,
}

const UNEXPECTED: Unexpected = Unexpected("a Spark master's page for an application");

impl Page {
    pub fn parse(reply: &[u8]) -> Result<Self, Unexpected> {
        Self::read(&String::from_utf8_lossy(reply)).ok_or(UNEXPECTED)
    }

    fn read(html: &str) -> Option<Self> {
        let (_, html) = split_once(html, "<strong>Cores:")?;
        let (core_cap, cores_granted) = allowance(html)?;
        let (_, html) = split_once(html, "<strong>Executor Limit:")?;
        let (executor_limit, executors_granted) = allowance(html)?;
        let (html, _) = html.rsplit_once("</html>")?;
        let (current, removed) = split_once(html, "<a>Removed Executors").unwrap_or((html, ""));
        let mut executors = rows(current)?;
        executors.extend(rows(removed)?.into_iter().map(|row| Executor { is_removed: true, ..row }));
        executors.sort_by_key(|row| row.id);
        let executor_cores = executors.iter().filter(|row| row.profile == 0).map(|row| row.cores).max();
        Some(Self { core_cap, cores_granted, executor_limit, executors_granted, executor_cores, executors })
    }

    pub fn removed(&self) -> impl Iterator<Item = &Executor> {
        self.executors.iter().filter(|executor| executor.is_removed)
    }

    /// With neither a cap nor dynamic allocation, an application takes every worker that appears.
    pub fn is_uncapped(&self) -> bool {
        self.core_cap.is_none() && self.executor_limit.is_none()
    }

    /// Whether the master would give it more, if it had room.
    pub fn is_short(&self) -> bool {
        self.core_cap.is_none_or(|cap| cap > self.cores_granted)
            && self.executor_limit.is_none_or(|limit| limit > self.executors_granted)
    }
}

/// Reads `</strong> 6 (4 granted, 2 left)` or `</strong> Unlimited (4 granted)`.
fn allowance(html: &str) -> Option<(Option<u32>, u32)> {
    let (limit, rest) = html.split_once("</strong>")?.1.split_once('(')?;
    let limit = match limit.trim() {
        "Unlimited" => None,
        number => Some(number.parse().ok()?),
    };
    Some((limit, rest.split_once("granted")?.0.trim().parse().ok()?))
}

fn rows(html: &str) -> Option<Vec<Executor>> {
    let body = split_once(html, "<tbody>").map_or("", |(_, body)| body);
    each_after(body, "<tr>").map(row).collect()
}

fn row(html: &str) -> Option<Executor> {
    let cells = each_after(html, "<td>").map(|cell| split_once(cell, "</td>").map(|(text, _)| text.trim()));
    let cells: Vec<_> = cells.collect::<Option<_>>()?;
    let [id, link, cores, _memory, more @ .., state, _logs] = &cells[..] else { return None };
    Some(Executor {
        id: id.parse().ok()?,
        worker: link.trim_end_matches("</a>").rsplit('>').next()?.trim().into(),
        cores: cores.parse().ok()?,
        // Spark has had profiles in standalone mode since 3.4.
        profile: more.first().and_then(|profile| profile.parse().ok()).unwrap_or(0),
        state: match *state {
            "EXITED" => State::Exited(None),
            "FAILED" => State::Exited(Some(Exit::Crashed)),
            "LOST" => State::Lost,
            "KILLED" | "DECOMMISSIONED" => State::Stopped,
            _ => State::Granted,
        },
        is_removed: false,
    })
}

/// As `str::split_once`, but with SIMD, since every application's page is read every second.
fn split_once<'a>(html: &'a str, marker: &str) -> Option<(&'a str, &'a str)> {
    let at = memmem::find(html.as_bytes(), marker.as_bytes())?;
    Some((&html[..at], &html[at + marker.len()..]))
}

/// The text from each `marker` to the next one, or to the end.
fn each_after<'a>(html: &'a str, marker: &'a str) -> impl Iterator<Item = &'a str> {
    let mut starts = memmem::find_iter(html.as_bytes(), marker).peekable();
    std::iter::from_fn(move || {
        let start = starts.next()? + marker.len();
        Some(&html[start..starts.peek().copied().unwrap_or(html.len())])
    })
}
