//! Pure: the pages that are our own. Everything in them is escaped here.

use std::time::Duration;

use html_escape::encode_safe as escaped;
use jiff::{SignedDuration, Timestamp};
use tidepool_wire::Id;
use tidepool_wire::exchange::{Row, Section};
use tidepool_wire::runs::RunGroup;

const STALE: Duration = Duration::from_secs(60);
const STYLE: &str = "\
    :root { color-scheme: light dark } body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 76em; padding: 0 1em } \
    h1 { font-size: 1.5em } h2 { font-size: 1.1em; margin: 1.8em 0 .4em } table { border-collapse: collapse; width: 100% } \
    th, td { text-align: left; vertical-align: top; padding: .35em 1.5em .35em 0; border-bottom: 1px solid #8884 } \
    th { font-weight: 500; opacity: .7 } td:first-child { white-space: nowrap } td:last-child, pre { overflow-wrap: anywhere } \
    pre { white-space: pre-wrap; font-size: 13px } .note { padding: .6em 1em; background: #fa03 }";
/// Relative links need the slash, and a proxy that takes a prefix off does not tell us whether there was one.
const FIRST_HEAD: &str = "<meta http-equiv=refresh content=5>\
    <script>if (!location.pathname.endsWith('/')) location.pathname += '/'</script>";

fn page(title: &str, head: &str, body: &str) -> String {
    let title = escaped(title);
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <link rel=icon href='data:,'><title>{title}</title><style>{STYLE}</style>{head}<h1>{title}</h1>{body}"
    )
}

/// The first section is the page's own. `age` is that of the operator's last word.
pub fn first(sections: &[Section], age: Option<Duration>) -> String {
    let mut body = String::new();
    if age.is_none_or(|age| age > STALE) {
        body += "<p class=note>The operator has not called lately, so this may be out of date. \
                 <a href='proxy/master/'>The master's own page</a> is not.</p>";
    }
    for (at, Section { title, header, rows }) in sections.iter().enumerate() {
        body.extend((at > 0).then(|| format!("<h2>{}</h2>", escaped(title))));
        body += &table(header, rows);
    }
    page(sections.first().map_or("Tidepool", |section| &section.title), FIRST_HEAD, &body)
}

pub fn table(header: &[impl AsRef<str>], rows: &[Row]) -> String {
    let header: String = header.iter().map(|name| format!("<th>{}", escaped(name))).collect();
    format!("<table><tr>{header}{}</table>", rows.iter().map(row).collect::<String>())
}

/// The start of the page of usage.
pub fn usage(by: &str, span: &tidepool_wire::usage::Span, home: &str) -> String {
    let by = escaped(by);
    let since = escaped(span.since.as_deref().unwrap_or("7d"));
    let until = escaped(span.until.as_deref().unwrap_or_default());
    let form = format!(
        "<p><a href='{home}'>The cluster</a></p><form><label>By <input name=by value='{by}' list=kinds></label> \
         <datalist id=kinds><option>application<option>user<option>role<option>queue</datalist> \
         <label>since <input name=since value='{since}'></label> \
         <label>until <input name=until value='{until}' placeholder=now></label> <button>Show</button></form>\
         <p>What its pods requested. A user is the name that a submitter gave, and is not authenticated."
    );
    page("Usage", "", &form)
}

pub fn login(was_wrong: bool) -> String {
    let note = notes(was_wrong.then(|| "That is not this cluster's token.".to_owned()));
    let form = "<form method=post><label>Token <input name=token type=password size=40 required autofocus></label> \
                <button>Sign in</button></form><p>The token is in the cluster's Secret:</p>\
                <pre>kubectl get secret CLUSTER-client -o jsonpath='{.data.token}' | base64 -d</pre>\
                <p>With <code>tidepool ui CLUSTER</code> there is nothing to type.";
    page("Sign in to Tidepool", "", &(note + form))
}

pub fn notes(notes: impl IntoIterator<Item = String>) -> String {
    notes.into_iter().map(|note| format!("<p class=note>{}</p>", escaped(&note))).collect()
}

fn row(Row { cells, link }: &Row) -> String {
    let mut link = link.as_ref().filter(|id| Id::is_valid(id));
    let cell = |text: &String| match link.take() {
        Some(id) => format!("<td><a href='proxy/{id}/'>{}</a>", escaped(text)),
        None => format!("<td>{}", escaped(text)),
    };
    format!("<tr>{}", cells.iter().map(cell).collect::<String>())
}

/// `older` is how many to skip for the next page.
pub fn runs(runs: &[RunGroup], older: Option<usize>, now: Timestamp) -> String {
    let row = |found: &RunGroup| {
        let head = found.head();
        let name = escaped(found.name());
        let all = format!("proxy/archive/?run={}", head.id);
        let spark = head.applications.last().map_or(all.clone(), |id| format!("proxy/{id}/"));
        let output = if found.warnings(now).is_empty() { "Output" } else { "Output (incomplete)" };
        format!(
            "<tr><td><a href='{spark}'>{name}</a><td>{}<td>{:#}<td>{:.3}<td><a href='{all}'>{output}</a><td>{}",
            head.started.strftime("%F&nbsp;%T"),
            SignedDuration::from_secs(found.duration().as_secs().cast_signed()),
            found.core_hours(),
            escaped(&head.outcome(now)),
        )
    };
    let older = older.map(|skip| format!("<p><a href='?skip={skip}'>Older</a>")).unwrap_or_default();
    format!(
        "<h2>Runs</h2><table><tr><th>Name<th>Started (UTC)<th>Duration<th>Core-hours<th><th>Outcome{}</table>{older}\
         <p><a href='proxy/archive/?by=application'>Usage</a>",
        runs.iter().map(row).collect::<String>()
    )
}

pub fn message(title: &str, body: &str, home: &str) -> String {
    text(title, &[("The cluster", home.into())], body)
}

/// The SVG at `address`, whose frames can be clicked. It is tall, so it is shown from its foot.
pub fn graph(address: &str) -> String {
    format!(
        "<div style='display: flex; flex-direction: column-reverse; max-height: 80vh; overflow: auto'>\
         <object type='image/svg+xml' data='{}' style='width: 100%; flex: none'></object></div>",
        escaped(address)
    )
}

/// Under links, each with its name.
pub fn text(title: &str, links: &[(impl AsRef<str>, String)], text: &str) -> String {
    let links: Vec<_> =
        links.iter().map(|(name, to)| format!("<a href='{}'>{}</a>", escaped(to), escaped(name))).collect();
    page(title, "", &format!("<p>{}</p><pre>{}</pre>", links.join(" · "), escaped(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        let name = || "'\"><img src=x>".to_owned();
        let section = Section {
            title: name(),
            header: vec![name()],
            rows: vec![Row { cells: vec![name()], link: Some(name()) }],
        };
        let end = Some(tidepool_wire::runs::End { exit_code: Some(1), message: name() });
        let run = tidepool_wire::runs::Run::new("a".parse().unwrap(), Timestamp::MIN);
        let found = RunGroup {
            runs: vec![tidepool_wire::runs::Run { name: name(), end, ..run }],
            outputs: Vec::new(),
            profiles: Vec::new(),
        };
        for html in [
            first(&[section.clone(), section], None),
            text(&name(), &[(name(), name())], &name()),
            usage(&name(), &tidepool_wire::usage::Span { since: Some(name()), until: Some(name()) }, "")
                + &notes([name()]),
            runs(&[found], None, Timestamp::MIN),
        ] {
            assert!(html.contains("&lt;img") && !html.contains("<img"), "{html}");
        }
    }
}
