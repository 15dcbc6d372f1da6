//! Each verb, as service accounts that have one of the chart's roles and nothing else.

use std::process::Stdio;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidepool_e2e::command::cluster_tool;
use tidepool_e2e::{Namespace, kubectl, paths};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::Team;

const ROLES: [&str; 3] = ["none", "view", "edit"];
const CLUSTERS: &str = "cannot list resource \"clusters\"";
const PODS: &str = "cannot list resource \"pods\"";
const FORWARD: &str = "`get` and `create` on pods/portforward";

pub fn subjects(namespace: &Namespace) -> Value {
    json!(
        ["view", "edit"]
            .map(|name| json!({"kind": "ServiceAccount", "name": name, "namespace": namespace.name}))
    )
}

struct Member(tempfile::TempDir);

impl Member {
    async fn new(namespace: &Namespace, role: &str) -> Result<Self> {
        let metadata = json!({"name": role});
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": format!("tidepool-{role}")},
            "subjects": [{"kind": "ServiceAccount", "name": role, "namespace": namespace.name}],
        });
        namespace.apply(tidepool_e2e::example::list([account, binding])).await?;
        let mut config: Value =
            serde_json::from_str(&kubectl(&["config", "view", "--flatten", "-o=json"]).await?)?;
        config["users"][0]["user"] =
            json!({"token": namespace.kubectl(&["create", "token", role]).await?.trim()});
        config["contexts"][0]["context"]["namespace"] = json!(namespace.name);
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("config"), config.to_string())?;
        std::fs::write(folder.path().join("hello.py"), "print('hello from the driver')")?;
        Ok(Self(folder))
    }

    /// Whether it succeeded, and all that it printed. A `+` is a space within a word.
    async fn run(&self, words: &str) -> Result<(bool, String)> {
        let mut command = cluster_tool(paths::tidepool())?;
        command
            .args(words.split(' ').map(|word| word.replace('+', " ")))
            .current_dir(&self.0)
            .env("KUBECONFIG", "config");
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        // It serves until it is stopped.
        if let Some(output) = child.stdout.take_if(|_| words.starts_with("ui "))
            && let Some(address) = BufReader::new(output).lines().next_line().await?
        {
            return Ok((true, address));
        }
        let done = child.wait_with_output().await?;
        Ok((done.status.success(), String::from_utf8([done.stdout, done.stderr].concat())?))
    }
}

pub async fn each_verb_works_or_names_the_missing_right(ours: &Team<'_>, theirs: &Team<'_>) -> Result<()> {
    let (create, patch) =
        (Err("cannot create resource \"applications\""), Err("cannot patch resource \"clusters\""));
    // For each role in turn, what it prints. An editor's changes come last.
    let verbs: [(&str, &[Result<&str, &str>]); 14] = [
        ("status", &[Err(CLUSTERS), Ok("pods=9"), Ok("pods=9")]),
        ("status --app skewed+load", &[Err(CLUSTERS), Ok("Busy"), Ok("Busy")]),
        ("status -A", &[Err(CLUSTERS); 3]),
        ("usage", &[Err(CLUSTERS), Err(FORWARD), Ok("CORE-HOURS")]),
        ("usage -A", &[Err(CLUSTERS); 3]),
        ("top tpc/alpha", &[Err(PODS), Err(FORWARD), Ok("executor 0")]),
        ("top -A", &[Err(PODS); 3]),
        ("logs tpa/alpha --tail 900", &[Err(PODS), Ok("[driver] "), Ok("[0 stderr] ")]),
        ("logs --app skewed+load", &[Err(CLUSTERS), Err(FORWARD), Ok("[0 stderr] ")]),
        ("profile alpha --buffers --executor 0", &[Err(PODS), Err(FORWARD), Ok("DIRECT")]),
        ("ui alpha", &[Err("cannot get resource \"clusters\""), Err(FORWARD), Ok("http://127.0.0.1")]),
        ("simulate alpha", &[Err("cannot get resource \"clusters\""), Err(FORWARD), Ok("as they are")]),
        ("submit --cluster alpha hello.py", &[create; 2]),
        ("restart alpha", &[patch; 2]),
    ];
    for (at, role) in ROLES.into_iter().enumerate() {
        let member = Member::new(ours.namespace, role).await?;
        for (verb, expected) in verbs.iter().filter_map(|(verb, expected)| Some((verb, expected.get(at)?))) {
            let (succeeded, said) = member.run(verb).await?;
            let last = said.lines().last().unwrap_or_default();
            let is_right = match expected {
                Ok(words) => succeeded && said.contains(words),
                Err(words) => !succeeded && last.matches(words).count() == 1 && said.lines().count() <= 2,
            };
            ensure!(
                is_right && !said.contains("ApiError"),
                "`{verb}` as {role} should give {expected:?}:\n{said}"
            );
            ensure!(
                !said.contains(theirs.name) && !said.contains("grace"),
                "`{verb}` as {role} tells of others:\n{said}"
            );
        }
        for verb in ["status", "usage", "top", "logs", "profile", "ui", "simulate"] {
            let (succeeded, said) = member.run(&format!("{verb} omega -n {}", theirs.namespace.name)).await?;
            ensure!(
                !succeeded && said.contains("is forbidden") && !said.contains("app-2"),
                "`{verb}` as {role}:\n{said}"
            );
        }
    }
    let all = ours.namespace.tidepool("top -A").await?;
    ensure!(
        [ours, theirs]
            .iter()
            .all(|team| all.contains(&format!("{}/{}-master-0", team.namespace.name, team.name))),
        "{all}"
    );
    Ok(())
}

pub async fn an_editor_submits_and_restarts(ours: &Team<'_>) -> Result<()> {
    let editor = Member::new(ours.namespace, "edit").await?;
    let submit = "submit --cluster alpha --user ada --label project=gemini --driver-memory 512m hello.py";
    let (succeeded, said) = editor.run(submit).await?;
    ensure!(succeeded && said.contains("hello from the driver") && !said.contains("warning"), "{said}");
    ensure!(ours.namespace.pods("project=gemini,centre=c1").await?.len() == 1, "its driver lacks a label");
    let (succeeded, said) = editor.run("restart tpc/alpha").await?;
    ensure!(succeeded, "{said}");
    Ok(())
}
