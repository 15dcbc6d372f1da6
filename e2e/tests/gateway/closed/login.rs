//! The UI in Chromium: with its own login, and behind oauth2-proxy.

use anyhow::{Result, ensure};
use serde_json::json;
use tidepool_e2e::{Namespace, paths, wait};
use tokio::process::Command;

use crate::CLUSTER;
use crate::browser::Browser;
use crate::pages::fetch;

const PROXY: &str = "127.0.0.1:4180";
/// A line of an htpasswd file, for the password `password`.
const ACCOUNT: &str = "analyst:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=\n";

/// `application` runs, and has had an executor.
pub async fn works_in_a_browser(namespace: &Namespace, application: &str) -> Result<()> {
    let browser = Browser::start().await?;
    let tours = async {
        with_its_own_login(namespace, &browser, application).await?;
        behind_oauth2_proxy(namespace, &browser, application).await
    };
    let toured = tours.await;
    browser.quit().await?;
    toured
}

async fn with_its_own_login(namespace: &Namespace, browser: &Browser, application: &str) -> Result<()> {
    let first = format!("http://{}/", namespace.service_ip("shared-ui").await?);
    browser.open(&first).await?;
    browser.fill("input[name=token]", "a guess\n").await?;
    wait::until("the guess to be refused", 30, async || {
        Ok(browser.script("return document.body.innerText").await?.to_string().contains("That is not"))
    })
    .await?;
    browser.screenshot(&paths::target().join("ui-login.png")).await?;
    // Both pages came with status 401.
    browser.errors().await?;
    browser
        .fill("input[name=token]", &format!("{}\n", namespace.secret("shared-client").await?["token"]))
        .await?;
    tour(browser, &first, application).await?;
    namespace.note("the UI works with its own login");
    Ok(())
}

async fn behind_oauth2_proxy(namespace: &Namespace, browser: &Browser, application: &str) -> Result<()> {
    let upstream = format!("http://{}/", namespace.service_ip("shared-ui").await?);
    namespace.edit_cluster(CLUSTER, json!({"ui": {"login": "None"}})).await?;
    wait::until("the login to go", 180, async || {
        Ok(fetch("GET", &upstream).await?.1.contains("Why it stays"))
    })
    .await?;

    let accounts = tempfile::NamedTempFile::new()?;
    std::fs::write(&accounts, ACCOUNT)?;
    // It insists on a provider, which a login from the file never calls.
    let flags = "--provider=github --client-id=none --client-secret=none --email-domain=* --cookie-secure=false \
                 --cookie-secret=0123456789abcdef0123456789abcdef --request-logging=false";
    let mut proxy = Command::new(paths::cache().join("oauth2-proxy/bin/oauth2-proxy"));
    proxy.args(flags.split(' ')).args(["--http-address", PROXY, "--upstream", &upstream]);
    let _proxy = proxy.arg("--htpasswd-file").arg(accounts.path()).kill_on_drop(true).spawn()?;
    let first = format!("http://{PROXY}/");
    wait::until("oauth2-proxy to ask for a login", 30, async || Ok(fetch("GET", &first).await?.0 == 403))
        .await?;

    browser.open(&first).await?;
    browser.fill("input[name=username]", "analyst").await?;
    browser.errors().await?;
    browser.fill("input[name=password]", "password\n").await?;
    tour(browser, &first, application).await?;
    namespace.note("the UI works behind oauth2-proxy");
    Ok(())
}

/// The executors' page is filled by its scripts, which need the cookie too.
async fn tour(browser: &Browser, first: &str, application: &str) -> Result<()> {
    browser.shows("Why it stays").await?;
    browser.follow(&format!("a[href*='proxy/{application}']")).await?;
    browser.shows("Completed Jobs").await?;
    browser.follow(".navbar a[href$='/executors/']").await?;
    browser.shows("stderr").await?;
    a_drivers_script_is_confined(browser, first, application).await?;
    browser.follow("tr:last-child a[href*='logType=stderr']").await?;
    browser.shows("Running task").await.map(drop)
}

/// Runs in the driver's page what its job could have put there.
async fn a_drivers_script_is_confined(browser: &Browser, first: &str, application: &str) -> Result<()> {
    let own = format!("proxy/{application}");
    for (path, is_read) in [
        (format!("{own}/api/v1/applications"), true),
        (String::new(), false),
        ("proxy/archive/?by=user".into(), false),
        ("proxy/master/".into(), false),
        (format!("{own}/proxy/master/"), false),
        (format!("%70{}/proxy/master/", &own[1..]), false),
    ] {
        let read =
            format!("return fetch('{first}{path}').then(reply => reply.ok ? reply.text() : '', () => '')");
        let text = browser.script(&read).await?;
        ensure!((text != "") == is_read, "a driver's page reads {path:?} as {text}");
    }
    let in_a_frame = format!(
        "const frame = document.createElement('iframe'); frame.src = '{first}'; document.body.append(frame); \
         return new Promise(done => frame.onload = () => done(frame.contentDocument?.title ?? ''))"
    );
    for script in
        ["return document.cookie", &format!("return window.open('{first}') ? 'a window' : ''"), &in_a_frame]
    {
        let found = browser.script(script).await?;
        ensure!(found == "", "{script} gives {found}");
    }
    // The browser has logged each refusal.
    browser.errors().await.map(drop)
}
