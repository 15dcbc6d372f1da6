//! The UI beside a running query: in a browser, and from a caller who tries what should not work.

use std::collections::BTreeSet;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidepool_e2e::command::{cluster_tool, run};
use tidepool_e2e::{Namespace, paths, wait};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::browser::Browser;
use crate::{CLUSTER, Notebook};

const SECRET: &str = "ZQZQ";
const NAME: &str = "<b>x</b> & co";
const NGINX: &str = "127.0.0.1:8099";

/// A driver's own pages hide neither.
pub fn secret_settings() -> Value {
    let options = format!("{} -Ddb.signingKey={SECRET}", tidepool_e2e::driver::QUICK_JVM);
    json!({"spark.app.name": NAME, "spark.executorEnv.DB_LOGIN": SECRET, "spark.executor.extraJavaOptions": options})
}

/// The status and the body at the end of any redirects.
pub async fn fetch(method: &str, url: &str) -> Result<(u16, String)> {
    let options = [
        "--silent",
        "--noproxy",
        "*",
        // A Service whose pod has just gone drops packets.
        "--connect-timeout",
        "5",
        "--path-as-is",
        "--globoff",
        "--location",
        "--write-out",
        "%{http_code}",
    ];
    let mut body = run("curl", &[&options[..], &["--request", method, url]].concat()).await?;
    Ok((body.split_off(body.len() - 3).parse()?, body))
}

/// Starts `tidepool ui` or `tidepool connect`, and returns it with the address that it prints.
pub async fn forward(namespace: &Namespace, verb: &str) -> Result<(Child, String)> {
    let mut command = cluster_tool(paths::tidepool())?;
    command.args([verb, CLUSTER, "-n", &namespace.name]).stdout(Stdio::piped()).kill_on_drop(true);
    let mut forward = command.spawn()?;
    let mut lines = BufReader::new(forward.stdout.take().context("no output")?).lines();
    Ok((forward, lines.next_line().await?.context("no address")?))
}

pub async fn are_read_and_change_nothing(notebook: &Notebook<'_>) -> Result<()> {
    let (namespace, service) = (notebook.namespace, notebook.namespace.service_ip("shared-ui").await?);
    let (_forward, forwarded) = forward(namespace, "ui").await?;

    let folder = tempfile::tempdir()?;
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|name| format!("{name}_temp_path {name};"))
        .concat();
    let settings = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary} server {{ listen {NGINX}; \
         location /kept/path {{ proxy_pass http://{service}; }} location /cut/off/ {{ proxy_pass http://{service}/; }} }} }}"
    );
    std::fs::write(folder.path().join("conf"), settings)?;
    let mut nginx = Command::new(paths::cache().join("nginx/usr/sbin/nginx"));
    let _nginx =
        nginx.args(["-e", "stderr", "-c", "conf", "-p"]).arg(folder.path()).kill_on_drop(true).spawn()?;
    wait::until("nginx to serve", 30, async || {
        Ok(fetch("GET", &format!("http://{NGINX}/cut/off/")).await?.0 == 200)
    })
    .await?;

    let browser = Browser::start().await?;
    let tours = async {
        for first in [forwarded, format!("http://{NGINX}/kept/path"), format!("http://{NGINX}/cut/off/")] {
            tour(&browser, &first).await.with_context(|| format!("from {first}"))?;
        }
        anyhow::Ok(())
    };
    let toured = tours.await;
    browser.quit().await?;
    toured?;
    namespace.note("the pages have been read");
    nothing_else_passes(notebook, &format!("http://{service}")).await
}

/// Leaves its screenshots in the target directory.
async fn tour(browser: &Browser, first: &str) -> Result<()> {
    browser.open(first).await?;
    let mut links = BTreeSet::from_iter(browser.shows(NAME).await?);
    browser.screenshot(&paths::target().join("ui-first.png")).await?;
    for (name, link, words) in [
        ("jobs", "a[href*='proxy/app-']", "Active Jobs"),
        ("stages", ".navbar a[href$='/stages/']", "Active Stages"),
        ("stage", "#activeStage-table a.name-link", "SUCCESS"),
        ("queries", ".navbar a[href$='/SQL/']", "Description"),
        ("plan", ":is(#running-table, #sql-table) a[href*='/execution']", "Range"),
        ("executors", ".navbar a[href$='/executors/']", "stderr"),
        ("log", "tr:last-child a[href*='logType=stderr']", "Running task"),
        ("home", "a", "Why it stays"),
        ("master", "a[href*='proxy/master']", "Running Applications"),
        ("worker", "a[href*='proxy/worker-']", "Running Executors"),
    ] {
        browser.follow(link).await?;
        links.extend(browser.shows(words).await?);
        browser.screenshot(&paths::target().join(format!("ui-{name}.png"))).await?;
    }
    // One of each kind, since tables have a link for each column to sort by.
    let mut kinds = BTreeSet::new();
    for link in links.iter().filter(|link| kinds.insert(link.split(['?', '#']).next())) {
        ensure!(link.starts_with(first), "the link {link} leads away from the gateway");
        let (status, body) = fetch("GET", link).await?;
        ensure!(status == 200, "the link {link} is broken ({status}): {body}");
        ensure!(!body.contains(SECRET), "{link} shows the secret");
    }
    Ok(())
}

async fn nothing_else_passes(notebook: &Notebook<'_>, gateway: &str) -> Result<()> {
    let before = notebook.namespace.master_state(CLUSTER).await?;
    let text = |value: &Value| value.as_str().map(String::from).context("the master does not say");
    let busy = before["workers"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|it| it["coresused"] == 1)
        .context("none is busy")?;
    let (app, worker, host) =
        (text(&before["activeapps"][0]["id"])?, text(&busy["id"])?, text(&busy["host"])?);
    let of_master = async |path: &str| notebook.namespace.master_page(CLUSTER, &format!("/{path}")).await;
    let its: Value = serde_json::from_str(&of_master(&format!("proxy/{worker}/json/")).await?)?;
    let log = format!("appId={app}&executorId={}&logType=stderr", its["executors"][0]["id"]);
    let secrets = [
        format!("proxy/{app}/api/v1/applications/{app}/environment"),
        format!("proxy/{worker}/json/"),
        format!("proxy/{worker}/log/?{log}&offset=0"),
        format!("proxy/{worker}/logPage/?{log}&offset=0"),
        format!("proxy/{worker}/logPage/?{log}&offset=30"),
    ];
    for path in &secrets {
        ensure!(of_master(path).await?.contains(SECRET), "Spark's {path} has no secret to hide");
    }
    let others = [
        // Spark 4.3 fills this page from its API, and 4.1 has the settings in it.
        format!("proxy/{app}/environment/"),
        format!("workers/kill/?host={host}"),
        format!("app/kill/?id={app}&terminate=true"),
        format!("proxy/{app}/jobs/job/kill/?id=0"),
        format!("proxy/{app}/stages/stage/kill/?id=0"),
        "v1/submissions/create".into(),
    ];
    for path in secrets.iter().chain(&others) {
        let spellings = [
            path.clone(),
            path.replace("/?", "?").trim_end_matches('/').into(),
            path.replace('/', "//"),
            path.replace('/', "/./"),
            path.replace('/', ";a/"),
            path.replace('/', "%2f"),
            path.replace("kill", "%6bill")
                .replace("env", "%65nv")
                .replace("json", "%6ason")
                .replace("log/", "%6cog/"),
        ];
        let ways = ["", "proxy/master/", "proxy/master/static/../", "proxy/master/static/%2e%2e/"];
        let urls = spellings.iter().flat_map(|path| ways.map(|way| format!("{gateway}/{way}{path}")));
        for url in urls {
            ensure!(!fetch("GET", &url).await?.1.contains(SECRET), "{url} shows the secret");
            ensure!(fetch("POST", &url).await?.0 == 405, "{url} takes a POST");
        }
    }
    // This test's own server stands for an address of the caller's choosing.
    let bait = tokio::net::TcpListener::bind("0.0.0.0:0").await?.into_std()?;
    let chosen = format!("{}:{}", tidepool_e2e::sandbox::NODE_IP, bait.local_addr()?.port());
    for target in [
        format!("http://{chosen}/proxy/master/"),
        format!("/proxy/{chosen}/"),
        format!("/proxy/app-1@{chosen}/"),
        format!("//{chosen}/"),
    ] {
        run(
            "curl",
            &[
                "--silent",
                "--noproxy",
                "*",
                "--header",
                &format!("Host: {chosen}"),
                "--request-target",
                &target,
                gateway,
            ],
        )
        .await?;
    }
    ensure!(bait.accept().is_err(), "the gateway dialled {chosen}");
    let after = notebook.namespace.master_state(CLUSTER).await?;
    let is_alive = |it: &Value| it["id"] == worker && it["state"] == "ALIVE";
    ensure!(after["workers"].as_array().is_some_and(|all| all.iter().any(is_alive)), "{after}");
    ensure!(after["activeapps"][0]["id"] == app && after["activedrivers"] == json!([]), "{after}");
    Ok(())
}
