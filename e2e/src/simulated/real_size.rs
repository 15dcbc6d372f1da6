//! Pads the model's replies to the size and the layout of a long-lived master's, since reading them is what an operator
//! at rest spends its time on.

use std::sync::LazyLock;

use tidepool_testkit::recording;

/// The 200 finished applications that a master keeps, with their key.
static FINISHED: LazyLock<String> = LazyLock::new(|| {
    let reply = recording("4.3.0/many-completed.json");
    between(&reply, "\"completedapps\"", "\"activedrivers\"").to_owned()
});

/// What Spark's own page has before an application's facts, between them and its executors, and after those.
static PAGE: LazyLock<[String; 3]> = LazyLock::new(|| {
    let page = recording("4.3.0/app-capped-partial.html");
    let parts = [("<!DOCTYPE", "<ul class"), ("<li><strong>Submit Date", "<tbody>"), ("</table>", "</body>")];
    parts.map(|(start, end)| between(&page, start, end).to_owned())
});

const LOG_LINK: &str = r#"<a href="http://10.128.100.100:8081/logPage/?appId=app-20261225081451-0000&amp;executorId=0&amp;logType=stdout">std"#;

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let rest = &text[text.find(start).expect("the recording has the start")..];
    &rest[..rest.find(end).expect("the recording has the end")]
}

pub fn pad(target: &str, body: &str) -> String {
    if target == "/json/" {
        overview(body)
    } else if target.starts_with("/app/") {
        application_page(body)
    } else {
        body.to_owned()
    }
}

fn overview(compact: &str) -> String {
    let indent = |json: &str| json.replace("\":", "\" : ").replace(",\"", ",\n    \"");
    let (before, rest) = compact.split_once(",\"completedapps\"").expect("the model's reply");
    let after = &rest[rest.find("\"activedrivers\"").expect("the model's reply")..];
    format!("{},\n  {}{}", indent(before), *FINISHED, indent(after))
}

fn application_page(bare: &str) -> String {
    let [head, middle, foot] = &*PAGE;
    let page = bare.replacen("<table>", middle, 1).replace("<a>std", LOG_LINK).replace("\n<", "\n      <");
    format!("{head}{}", page.replacen("</body>", &format!("{foot}</body>"), 1))
}
