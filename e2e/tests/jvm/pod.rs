//! A pod without Kubernetes: the agent and some JVMs, as one unprivileged user, with their own PIDs, network and /tmp.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tidepool_e2e::command::{output, run};
use tidepool_e2e::{paths, wait};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::OnceCell;

pub const ATTACH: &str = "-XX:+StartAttachListener";

/// Binds what the user could not reach where it is, then lives as long as its standard input.
const INIT: &str = r#"
    ip link set lo up
    mount --bind "$1/passwd" /etc/passwd
    mount --bind "$2" "$1/tidepool"
    mount --bind "$2-agent" "$1/tidepool-agent"
    mount --bind "$3" "$1/classes"
    mount --bind "$4" "$1/25"
    mount --rbind "$1" /mnt
    mount -t tmpfs tmpfs /tmp
    echo ready
    exec cat"#;

#[derive(Clone, Copy, Debug)]
pub enum Java {
    V17,
    V25,
}

impl Java {
    pub fn tool(self, name: &str) -> String {
        match self {
            Self::V17 => format!("/usr/lib/jvm/java-17-openjdk-{ARCHITECTURE}/bin/{name}"),
            Self::V25 => format!("/mnt/25/lib/jvm/bin/{name}"),
        }
    }
}

const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

pub struct Pod {
    init: Child,
    user: u32,
    files: TempDir,
}

impl Pod {
    /// Its agent has no probe, and so loads nothing into a JVM.
    pub async fn start() -> Result<(Self, Program)> {
        Self::start_with(None).await
    }

    pub async fn with_probe() -> Result<(Self, Program)> {
        Self::start_with(Some(std::env::var("TIDEPOOL_PROBE").context("TIDEPOOL_PROBE must name probe.jar")?))
            .await
    }

    async fn start_with(probe: Option<String>) -> Result<(Self, Program)> {
        // The thread limit of a user counts across the machine, so each pod has its own.
        let (user, files) = (fastrand::u32(1_000_000..2_000_000), tempfile::tempdir()?);
        run(
            "sh",
            &[
                "-c",
                r#"cd "$0" && mkdir classes 25 work && touch tidepool tidepool-agent && chmod 755 . work"#,
                text(files.path())?,
            ],
        )
        .await?;
        std::fs::write(files.path().join("passwd"), format!("spark:x:{user}:{user}::/tmp:/bin/sh\n"))?;
        probe.map(|jar| std::fs::copy(jar, files.path().join("probe.jar"))).transpose()?;
        let mut init = Command::new("unshare");
        init.args([
            "--pid",
            "--net",
            "--mount",
            "--mount-proc",
            "--fork",
            "--kill-child",
            "sh",
            "-ec",
            INIT,
            "init",
        ]);
        init.args([files.path(), &paths::tidepool(), classes().await?, &paths::cache().join("jdk25")]);
        let mut init = Program::spawn(&mut init)?;
        ensure!(init.line().await? == "ready");
        let pod = Self { init: init.child, user, files };
        let agent = pod
            .spawn(&[
                "/mnt/tidepool",
                "agent",
                "--listen",
                "127.0.0.1:9405",
                "--work-dir",
                "/mnt/work",
                "--probe",
                "/mnt/probe.jar",
            ])
            .await?;
        wait::until("the agent", 60, async || pod.metrics().await.map(|_| true)).await?;
        Ok((pod, agent))
    }

    /// The worker's work directory, as the test sees it.
    pub fn work(&self) -> PathBuf {
        self.files.path().join("work")
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let namespaces = format!("/proc/{}/ns", self.init.id().unwrap_or_default());
        let mut command = Command::new("nsenter");
        command.args(
            [("pid", "pid_for_children"), ("net", "net"), ("mount", "mnt")]
                .map(|(flag, name)| format!("--{flag}={namespaces}/{name}")),
        );
        command.args([format!("--setuid={}", self.user), format!("--setgid={}", self.user)]);
        command.args(["env", "--chdir=/tmp", "--ignore-environment", "PATH=/usr/bin:/bin"]).args(words);
        command
    }

    pub async fn run(&self, words: &[&str]) -> Result<String> {
        output(&mut self.command(words), "").await
    }

    pub async fn spawn(&self, words: &[&str]) -> Result<Program> {
        let mut program = Program::spawn(
            &mut self.command(&[&["sh", "-c", r#"echo $$; exec "$@""#, "sh"], words].concat()),
        )?;
        program.pid = program.line().await?;
        Ok(program)
    }

    /// Starts `Subject.java`, and waits until it takes orders.
    pub async fn java(&self, java: Java, options: &[&str]) -> Result<Program> {
        let mut subject = self
            .spawn(
                &[&[&java.tool("java"), "-Xmx96m", "-cp", "/mnt/classes"], options, &["demo.Subject"]]
                    .concat(),
            )
            .await?;
        subject.order("ping").await?;
        Ok(subject)
    }

    /// A verb's output and warnings, together.
    pub async fn tidepool(&self, arguments: &str) -> Result<String> {
        let words = ["sh", "-c", r#"exec /mnt/tidepool "$@" --agent 127.0.0.1:9406 2>&1"#, "sh"];
        let shown = self.run(&words.into_iter().chain(arguments.split(' ')).collect::<Vec<_>>()).await?;
        println!("$ tidepool {arguments}\n{shown}");
        Ok(shown)
    }

    pub async fn metrics(&self) -> Result<String> {
        self.get("127.0.0.1:9405/metrics").await
    }

    pub async fn get(&self, url: &str) -> Result<String> {
        self.run(&["busybox", "wget", "-qO-", &format!("http://{url}")]).await
    }

    /// By the JDK's own tool, whose commands the JVM takes in turn with the agent's.
    pub async fn is_recording(&self, subject: &Program) -> Result<bool> {
        Ok(self
            .run(&[&Java::V17.tool("jcmd"), "-J-XX:TieredStopAtLevel=1", &subject.pid, "JFR.check"])
            .await?
            .contains("(running)"))
    }

    pub async fn until_timing(&self, subject: &Program, is_wanted: bool) -> Result<()> {
        wait::until("the timing to start or end", 90, async || {
            let names = self.run(&["sh", "-c", "cat /proc/$0/task/*/comm", &subject.pid]).await?;
            Ok(names.contains("tidepool-timing") == is_wanted && !names.contains("tidepool-weavin"))
        })
        .await
    }

    pub async fn until_recording(&self, subject: &Program) -> Result<()> {
        wait::until("the recording to start", 90, async || self.is_recording(subject).await).await
    }
}

pub struct Program {
    /// As the pod sees it.
    pub pid: String,
    pub child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Program {
    fn spawn(command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let lines = BufReader::new(child.stdout.take().context("no output")?).lines();
        Ok(Self { pid: String::new(), child, lines })
    }

    pub async fn line(&mut self) -> Result<String> {
        let line =
            wait::value("a line of output", 120, async || Ok(Some(self.lines.next_line().await?))).await?;
        line.context(
            "the program has ended; these tests need root, and the JDKs that `make e2e-jvm` installs",
        )
    }

    pub async fn order(&mut self, order: &str) -> Result<()> {
        self.ask(order).await.map(drop)
    }

    /// The last line that it prints for this order.
    pub async fn ask(&mut self, order: &str) -> Result<String> {
        self.child.stdin.as_mut().context("no input")?.write_all(format!("{order}\n").as_bytes()).await?;
        let mut answer = String::new();
        loop {
            match self.line().await? {
                line if line == "done" => return Ok(answer),
                line => answer = line,
            }
        }
    }
}

async fn classes() -> Result<&'static Path> {
    static COMPILED: OnceCell<PathBuf> = OnceCell::const_new();
    let compile = async || {
        let classes = Path::new(env!("CARGO_TARGET_TMPDIR")).join("jvm-subject");
        run(
            Java::V17.tool("javac"),
            &["-d", text(&classes)?, text(&paths::repo("e2e/tests/jvm/java/Subject.java"))?],
        )
        .await?;
        run("chmod", &["-R", "a+rX", text(&classes)?]).await?;
        anyhow::Ok(classes)
    };
    Ok(COMPILED.get_or_try_init(compile).await?)
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().context("the path is not UTF-8")
}
