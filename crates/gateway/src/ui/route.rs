//! Pure: which requests pass, and how links are made to work wherever the gateway is mounted.
//!
//! ```text
//! ANY/PREFIX/                     the first page
//! ANY/PREFIX/proxy/master/PAGE    the master's /PAGE
//! ANY/PREFIX/proxy/ID/PAGE        the master's /proxy/ID/PAGE, which is a worker's or a driver's
//! ANY/PREFIX/proxy/archive/PAGE   a run that is kept, and its output
//! ```
//!
//! Every link is relative, so it does not matter whether a proxy in front takes the prefix off. Spark's scripts find
//! their own address by the word `proxy`.

use percent_encoding::percent_decode_str;
use tidepool_wire::Id;
use tidepool_wire::ports::MASTER_UI_PORT;

/// `*` is any one word. Left out on purpose: whatever kills, fences or dumps a JVM, and what shows a job's settings,
/// which are a driver's `environment`, `connect` and event log, and a worker's `json` and raw `log`.
const MASTER_PAGES: &[&str] = &["", "app"];
const WORKER_PAGES: &[&str] = &[""];
const DRIVER_PAGES: &[&str] = &[
    "",
    "jobs",
    "jobs/job",
    "stages",
    "stages/stage",
    "stages/pool",
    "storage",
    "storage/rdd",
    "executors",
    "SQL",
    "SQL/execution",
    "StreamingQuery",
    "StreamingQuery/statistics",
    "api/v1/applications",
    "api/v1/applications/*",
    "api/v1/applications/*/allexecutors",
    "api/v1/applications/*/allmiscellaneousprocess",
    "api/v1/applications/*/jobs",
    "api/v1/applications/*/sql/*",
    "api/v1/applications/*/stages",
    "api/v1/applications/*/stages/*/*",
    "api/v1/applications/*/stages/*/*/taskSummary",
    "api/v1/applications/*/stages/*/*/taskTable",
];
/// The links to all else.
const HIDDEN: &str = "<style>form[action*='kill'], form[action*='hold'], a[href*='kill'], a[href*='/environment'], \
                      a[href$='/connect/'], a[href*='threadDump' i], a[href*='heapHistogram'], a[href*='self&'] \
                      { display: none !important }</style></head>";

pub const ARCHIVE: &str = "archive";
/// What Spark is told to put before its links. A worker's page goes without.
pub const CONTEXT: &str = "/tidepool-context";

#[derive(Debug, PartialEq)]
pub enum Route {
    First,
    /// To this, which is relative to the first page.
    Redirect(String),
    /// The same, for a link from the pages of one owner to those of another.
    Elsewhere(String),
    /// The master's path, and the root of its owner's pages here.
    Spark {
        path: String,
        context: String,
    },
    /// Of the worker with this ID, or of [`ARCHIVE`].
    Log(String),
    Run,
    Refused,
}

fn pages_of(id: &str) -> Option<&'static [&'static str]> {
    match id.split_once('-') {
        _ if !Id::is_valid(id) => None,
        Some(("app", _)) => Some(DRIVER_PAGES),
        Some(("worker", _)) => Some(WORKER_PAGES),
        None if id == ARCHIVE => Some(WORKER_PAGES),
        _ => (id == "master").then_some(MASTER_PAGES),
    }
}

/// Also gives the way from `path` back to the first page.
pub fn route(path: &str) -> (Route, String) {
    // As a browser reads them when it holds a page to its policy.
    let segments: Vec<_> =
        path.split('/').map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
    let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
    let owner = |at: usize| Some((at, pages_of(segments.get(at + 1)?).filter(|_| segments[at] == "proxy")?));
    let mut owners = (0..segments.len()).filter_map(owner);
    let Some((at, pages)) = owners.next() else {
        let is_file = segments.last().is_some_and(|last| last.contains('.'));
        return (if is_file { Route::Refused } else { Route::First }, "./".into());
    };
    let id = segments[at + 1];
    let rest = &segments[at + 2..];
    let page = rest.strip_suffix(&[""]).unwrap_or(rest);
    let is_page = |known: &&str| {
        let known = || known.split_terminator('/');
        known().count() == page.len() && known().zip(page).all(|(known, word)| known == "*" || known == *word)
    };
    let route = match owners.next() {
        _ if !page.iter().all(|word| Id::is_valid(word)) => Route::Refused,
        // A link from a reply in JSON, which could not know the depth of the page that would show it.
        Some((inner, _)) => Route::Elsewhere(segments[inner..].join("/")),
        None if rest.is_empty() => Route::Redirect(format!("proxy/{id}/")),
        None if pages == WORKER_PAGES && page == ["logPage"] => Route::Log(id.into()),
        None if id == ARCHIVE => {
            if page.is_empty() {
                Route::Run
            } else {
                Route::Refused
            }
        }
        None if matches!(page, ["static", _, ..]) || pages.iter().any(is_page) => {
            let context = format!("/proxy/{id}");
            let base = if pages == MASTER_PAGES { "" } else { &context };
            Route::Spark { path: format!("{base}/{}", rest.join("/")), context }
        }
        None => Route::Refused,
    };
    (route, "../".repeat(rest.len() + 1))
}

/// Where a redirect of Spark's leads, from the first page. Only its path counts, so it cannot lead elsewhere.
pub fn location(written: &str, context: &str) -> Option<String> {
    let target = written.parse::<hyper::Uri>().ok()?.into_parts().path_and_query?;
    let whole = match target.as_str().strip_prefix("/proxy/").and_then(|rest| rest.split_once('/')) {
        // The master of Spark 3.5 cuts the first characters off the ID, in all but the first of its redirects.
        Some((id, page)) if pages_of(id).is_none() => format!("{context}/{page}"),
        _ if target.path().starts_with("/proxy/") => target.to_string(),
        _ => format!("{context}{target}"),
    };
    Some(whole.strip_prefix('/')?.into())
}

/// Whether such a location is among the pages of `context`, however a browser reads it.
pub fn is_within(location: &str, context: &str) -> bool {
    let path = location.split('?').next().unwrap_or_default();
    format!("/{path}").starts_with(&format!("{context}/")) && path.split_terminator('/').all(Id::is_valid)
}

/// One of Spark's pages with its links made relative.
pub fn page(html: &str, context: &str, home: &str) -> String {
    // The master of Spark 4.3 adds an application's own path to the context.
    let mut html = html.replace(&format!("{CONTEXT}{context}"), CONTEXT).replace(CONTEXT, context);
    html = html.replace("=\"/static/", &format!("=\"{context}/static/"));
    html = html.replace("href=\"/\"", &format!("href=\"{context}/\""));
    // The master's link to itself, and a worker's back to it.
    let mut hosts = html.split("href=\"http://").skip(1).filter_map(|rest| rest.split(['/', '"']).next());
    if let Some(master) = hosts.find(|host| host.ends_with(&format!(":{MASTER_UI_PORT}"))) {
        html = html.replace(&format!("href=\"http://{master}"), "href=\"/proxy/master");
    }
    let html =
        html.replace("\"/proxy/", &format!("\"{home}proxy/")).replace("'/proxy/", &format!("'{home}proxy/"));
    html.replacen("</head>", HIDDEN, 1)
}

/// The same for a reply in JSON, which has the links to executors' logs.
pub fn data(json: &str) -> String {
    json.replace("\"/proxy/worker-", "\"proxy/worker-")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn passed(path: &str) -> Option<String> {
        if let Route::Spark { path, .. } = route(path).0 { Some(path) } else { None }
    }

    #[test]
    fn a_page_is_found_under_any_prefix_and_knows_its_way_home() {
        for prefix in ["", "/spark/master", "/proxy"] {
            for (path, to, home) in [
                ("/proxy/master/", "/", "../../"),
                ("/proxy/master/app", "/app", "../../"),
                ("/proxy/app-1/jobs/job/", "/proxy/app-1/jobs/job/", "../../../../"),
                (
                    "/proxy/worker-1-10.0.0.1-7078/static/a/b.js",
                    "/proxy/worker-1-10.0.0.1-7078/static/a/b.js",
                    "../../../../",
                ),
            ] {
                let path = format!("{prefix}{path}");
                assert_eq!((passed(&path).as_deref(), route(&path).1.as_str()), (Some(to), home));
            }
            assert_eq!(route(&format!("{prefix}/")).0, Route::First);
        }
        let nested = route("/x/proxy/app-1/executors/proxy/worker-1/logPage/");
        assert_eq!(nested, (Route::Elsewhere("proxy/worker-1/logPage/".into()), "../".repeat(6)));
    }

    #[test]
    fn a_redirect_stays_inside() {
        let to = |written| location(written, "/proxy/master");
        assert_eq!(to("http://localhost/app/?appId=1").as_deref(), Some("proxy/master/app/?appId=1"));
        assert_eq!(to("http://elsewhere.test/proxy/app-1/jobs/").as_deref(), Some("proxy/app-1/jobs/"));
        assert_eq!(to("//elsewhere.test/").as_deref(), Some("proxy/master//elsewhere.test/"));
        let cut = location("http://master/proxy/270104-0001/jobs/?a=b", "/proxy/app-20270104-0001");
        assert_eq!(cut.as_deref(), Some("proxy/app-20270104-0001/jobs/?a=b"));
        assert!(is_within("proxy/app-1/jobs/?a=/..", "/proxy/app-1"));
        for outside in ["proxy/app-10/", "proxy/archive/", "proxy/app-1/../../", "proxy/app-1/%2e%2e/app-2/"]
        {
            assert!(!is_within(outside, "/proxy/app-1"), "{outside}");
        }
    }

    proptest! {
        #[test]
        fn no_spelling_reaches_what_acts_or_shows_settings(segments in prop::collection::vec(prop::sample::select(vec![
            "proxy", "master", "app-1", "worker-1", "static", "app", "jobs", "job", "stages", "stage", "workers", "kill",
            "kill;a", "%6bill", "environment", "json", "log", "..", "%2e%2e", "..;", ".", "", "executors", "threadDump", "\\",
        ]), 0..5), id in prop::sample::select(vec!["master", "app-1", "worker-1", "app-1@host", "10.0.0.1:80"])) {
            if let Some(path) = passed(&format!("/proxy/{id}/{}", segments.join("/"))) {
                prop_assert!(!path.contains(['%', ';', '\\', '@', ':']) && !path.contains("/.") && !path.contains("//"), "{path}");
                let page = path.split("/static/").next().unwrap_or_default();
                prop_assert!(!["kill", "environment", "json", "log", "Dump"].iter().any(|word| page.contains(word)), "{path}");
            }
        }
    }
}
