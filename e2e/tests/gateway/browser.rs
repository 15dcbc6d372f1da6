//! Headless Chromium, through WebDriver.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidepool_e2e::command::{output, run};
use tidepool_e2e::wait;
use tokio::process::{Child, Command};

/// The sandbox has a network of its own.
const DRIVER: &str = "http://127.0.0.1:9515";

pub struct Browser {
    session: String,
    _driver: Child,
}

async fn call(method: &str, path: &str, body: Value) -> Result<Value> {
    let (url, body) = (format!("{DRIVER}{path}"), body.to_string());
    let reply =
        run("curl", &["--silent", "--noproxy", "*", "--request", method, "--json", &body, &url]).await?;
    let value = serde_json::from_str::<Value>(&reply)?["value"].take();
    ensure!(value["error"].is_null(), "{path}: {}", value["message"]);
    Ok(value)
}

impl Browser {
    pub async fn start() -> Result<Self> {
        let driver = Command::new("chromedriver")
            .arg("--port=9515")
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--no-proxy-server",
            "--disable-background-networking",
            "--window-size=1280,800",
        ];
        arguments.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wishes =
            json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = wait::value("Chromium to start", 60, async || {
            let session = call("POST", "/session", json!({"capabilities": {"alwaysMatch": wishes}})).await?;
            Ok(session["sessionId"].as_str().map(|id| format!("/session/{id}")))
        });
        Ok(Self { session: session.await?, _driver: driver })
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        call("POST", &format!("{}{path}", self.session), body).await
    }

    pub async fn script(&self, script: &str) -> Result<Value> {
        self.post("/execute/sync", json!({"script": script, "args": []})).await
    }

    pub async fn open(&self, url: &str) -> Result<()> {
        self.post("/url", json!({"url": url})).await.map(drop)
    }

    /// Clicks the first link that this selector finds.
    pub async fn follow(&self, selector: &str) -> Result<()> {
        self.act(selector, "click", json!({})).await
    }

    /// Types into a field. A line break sends its form.
    pub async fn fill(&self, selector: &str, text: &str) -> Result<()> {
        self.act(selector, "value", json!({"text": text})).await
    }

    async fn act(&self, selector: &str, action: &str, body: Value) -> Result<()> {
        wait::until(&format!("an element {selector}"), 60, async || {
            let element = self.post("/element", json!({"using": "css selector", "value": selector})).await?;
            let id = element.as_object().and_then(|it| it.values().next()?.as_str()).context("no element")?;
            self.post(&format!("/element/{id}/{action}"), body.clone()).await.map(|_| true)
        })
        .await
    }

    /// The errors since the last look.
    pub async fn errors(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.post("/se/log", json!({"type": "browser"})).await?)?)
    }

    /// Waits until the page shows these words, and checks that it has loaded all that it asked for. Returns the links on it.
    pub async fn shows(&self, words: &str) -> Result<Vec<String>> {
        let mut seen = Vec::new();
        let mut errors = wait::value(&format!("the page to show {words:?}"), 60, async || {
            let text = self.script("return location.href + '\\n' + document.body.innerText").await?;
            let is_shown = text.as_str().is_some_and(|text| text.contains(words));
            let errors = self.errors().await?;
            // Chromium has the node's network, and drops what it is loading whenever a pod comes or goes there.
            if json!([text, errors]).to_string().contains("ERR_NETWORK_CHANGED") {
                self.post("/refresh", json!({})).await?;
                seen.clear();
                return Ok(None);
            }
            seen.extend(errors);
            ensure!(is_shown, "it shows {text}");
            Ok(Some(std::mem::take(&mut seen)))
        })
        .await?;
        // The browser's own idea, which no page links to.
        errors.retain(|error| !error["message"].to_string().contains("/favicon.ico"));
        ensure!(errors.is_empty(), "on the way to {words:?}: {errors:#?}");
        let links = "return [...document.links].filter(it => it.offsetParent && it.protocol == 'http:').map(it => it.href)";
        Ok(serde_json::from_value(self.script(links).await?)?)
    }

    pub async fn screenshot(&self, file: &Path) -> Result<()> {
        let picture = call("GET", &format!("{}/screenshot", self.session), json!({})).await?;
        let mut decode = Command::new("openssl");
        output(decode.args(["base64", "-d", "-A", "-out"]).arg(file), picture.as_str().context("no picture")?)
            .await
            .map(drop)
    }

    pub async fn quit(self) -> Result<()> {
        call("DELETE", &self.session, json!({})).await.map(drop)
    }
}
