//! Makes the two archives beside a master that has just started. Nothing of a job's or of the cluster's goes into them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use tidepool_launcher::plan::{CLASS_DATA_DIR, variable};

use super::stand_in::read_jars;
use super::{Archive, arguments};
use crate::environment::{inherited, with_stand_in};
use crate::process;

const SMALL_JVM: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms16m";
const WORKER_TIMEOUT: Duration = Duration::from_secs(600);
const JOB_TIMEOUT: Duration = Duration::from_secs(1800);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub fn make_archives(practice_job: &str) -> Result<()> {
    discard_if_stale(practice_job)?;
    if Archive::Job.path().exists() {
        println!("Kept the class-data archives of an earlier master");
        return Ok(());
    }
    // The master comes first, for the processor and for memory.
    rustix::process::setpriority_process(None, 19).ok();
    fs::write("/proc/self/oom_score_adj", "1000").ok();
    let workshop = Workshop::new()?;
    for archive in [Archive::Worker, Archive::Job] {
        match workshop.make(archive, practice_job) {
            Ok(()) => println!("Made the class-data archive for a {}", archive.name()),
            Err(error) => println!("No class-data archive for a {}: {error:#}", archive.name()),
        }
    }
    // After a failure, the log stays for whoever wants to know more.
    if Archive::Job.path().exists() {
        fs::remove_dir_all(workshop.folder)?;
    }
    Ok(())
}

/// The volume may have an earlier master's archives. An image can change under its name, and a JVM then refuses them.
fn discard_if_stale(practice_job: &str) -> Result<()> {
    let jars = read_jars();
    let java = Path::new(&inherited("JAVA_HOME")).join("lib/modules");
    let mut sources = Sha256::new_with_prefix(fs::read(practice_job)?);
    sources.update(inherited(variable::RESTART).as_encoded_bytes());
    for file in jars.names.iter().map(|name| Path::new(&jars.folder).join(name)).chain([java]) {
        let seen = fs::metadata(&file).and_then(|metadata| Ok((metadata.len(), metadata.modified()?)));
        sources.update(format!("{file:?} {:?}", seen.ok()));
    }
    let digest = format!("{:x}", sources.finalize());
    let record = Path::new(CLASS_DATA_DIR).join("sources");
    if fs::read_to_string(&record).is_ok_and(|earlier| earlier == digest) {
        return Ok(());
    }
    for archive in [Archive::Worker, Archive::Job] {
        fs::remove_file(archive.path()).ok();
    }
    Ok(fs::write(record, digest)?)
}

/// The folder in which the JVMs run, list the classes that they load, and write their log.
struct Workshop {
    folder: PathBuf,
}

impl Workshop {
    fn new() -> Result<Self> {
        let folder = Path::new(CLASS_DATA_DIR).join("work");
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Self { folder })
    }

    fn make(&self, archive: Archive, practice_job: &str) -> Result<()> {
        check_memory_limit(archive)?;
        match archive {
            Archive::Worker => self.run_worker()?,
            Archive::Job => self.run_job(practice_job)?,
        }
        self.dump(archive)
    }

    /// The worker takes itself for its master, which loads what a call needs and registers it nowhere. By its own name no
    /// call would leave it. The ports are not the usual ones, which on the host's network a real worker may need.
    fn run_worker(&self) -> Result<()> {
        let shuffle = "-Dspark.shuffle.service.enabled=true -Dspark.shuffle.service.port=7399";
        // Its shuffle service listens on every address, and a real worker loads the classes that authenticate too.
        let secret = fs::read_to_string("/proc/sys/kernel/random/uuid")?;
        let worker = self
            .spark("spark-class")?
            .env(
                "SPARK_DAEMON_JAVA_OPTS",
                format!(
                    "{SMALL_JVM} -XX:DumpLoadedClassList=worker.list {shuffle} -Dspark.authenticate=true"
                ),
            )
            .env("_SPARK_AUTH_SECRET", secret.trim())
            .args(["org.apache.spark.deploy.worker.Worker", "--work-dir", "."])
            .args(["--port", "7099", "--webui-port", "8099", "spark://localhost:7099"])
            .spawn()?;
        let has_called = || {
            ["RpcEndpointNotFoundException", "ConnectException"].iter().any(|name| self.log().contains(name))
        };
        run_until(worker, WORKER_TIMEOUT, has_called)?;
        let log = self.log();
        let missing = log.lines().find(|line| line.contains("NoClassDefFoundError"));
        ensure!(
            missing.is_none(),
            "in this image it needs a jar that the archive would leave out: {}",
            missing.unwrap_or_default()
        );
        Ok(())
    }

    /// Even a job that fails, as it does in an image without Python, has listed classes that are worth keeping.
    fn run_job(&self, practice_job: &str) -> Result<()> {
        let mut settings = vec![
            "spark.sql.shuffle.partitions=2",
            "spark.connect.grpc.binding.address=127.0.0.1",
            "spark.connect.grpc.binding.port=15099",
            "spark.hadoop.fs.defaultFS=file:///",
        ];
        if read_jars().starting_with("spark-connect_").is_some() {
            settings.push("spark.plugins=org.apache.spark.sql.connect.SparkConnectPlugin");
        }
        let job = self
            .spark("spark-submit")?
            .env("SPARK_SUBMIT_OPTS", format!("{SMALL_JVM} -XX:DumpLoadedClassList=job.list"))
            .args(["--master", "local[1]", "--driver-memory", "500m"])
            .args(settings.into_iter().flat_map(|setting| ["--conf", setting]))
            .arg(practice_job)
            .spawn()?;
        run_until(job, JOB_TIMEOUT, || false)
    }

    /// An executor shares much with a worker, so a job's archive has the classes of both.
    fn dump(&self, archive: Archive) -> Result<()> {
        let lists = ["job.list", "worker.list"].map(|name| self.read(name)).concat();
        fs::write(self.folder.join("classes"), class_list(&lists))?;
        let status = self
            .spark("spark-class")?
            .args(["-Xshare:dump", "-XX:+UseSerialGC", "-Xms16m", "-XX:SharedClassListFile=classes"])
            .arg(arguments::dump_option(archive))
            .status()?;
        ensure!(status.success(), "{}", self.log().lines().last().unwrap_or_default());
        Ok(fs::rename(self.folder.join(archive.name()), archive.path())?)
    }

    /// One of Spark's programs, which sees nothing of the master's settings and talks only to itself.
    fn spark(&self, program: &str) -> Result<Command> {
        let log = File::options().append(true).create(true).open(self.folder.join("log"))?;
        let passed_on = ["PATH", "LD_PRELOAD", "NSS_WRAPPER_PASSWD", "NSS_WRAPPER_GROUP"];
        let mut command = Command::new(process::spark_home().join("bin").join(program));
        command
            .current_dir(&self.folder)
            .env_clear()
            .envs(passed_on.map(|name| (name, inherited(name))))
            .envs(with_stand_in()?)
            .env("SPARK_HOME", process::spark_home())
            .env("SPARK_LOCAL_IP", "127.0.0.1")
            .env("SPARK_LOCAL_HOSTNAME", "127.0.0.1")
            .env("SPARK_LOCAL_DIRS", &self.folder)
            .env("SPARK_LAUNCHER_OPTS", format!("{SMALL_JVM} -Dtidepool.practice"))
            .env("MALLOC_ARENA_MAX", "1")
            .stdout(log.try_clone()?)
            .stderr(log);
        Ok(command)
    }

    fn log(&self) -> String {
        self.read("log")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(name)).unwrap_or_default()).into_owned()
    }
}

/// Passing the limit would end the master too.
fn check_memory_limit(archive: Archive) -> Result<()> {
    let needed_mib = match archive {
        Archive::Worker => 768,
        Archive::Job => 1280,
    };
    let limit_mib: u64 = std::env::var(variable::MEMORY_LIMIT)?.parse()?;
    ensure!(
        limit_mib >= needed_mib,
        "making it takes a memory limit of {needed_mib}Mi, so raise spec.master.memory"
    );
    Ok(())
}

/// Lets `child` run until it ends, its time is up, or a moment after it `is_done`.
fn run_until(mut child: Child, timeout: Duration, is_done: impl Fn() -> bool) -> Result<()> {
    let deadline = Instant::now() + timeout;
    while child.try_wait()?.is_none() {
        let is_last_round = is_done() || Instant::now() > deadline;
        sleep(POLL_INTERVAL);
        if is_last_round {
            process::terminate(&child);
            child.wait()?;
        }
    }
    Ok(())
}

/// Joins lists of loaded classes. Their numbers would clash, and the classes of other loaders depend on those.
fn class_list(lists: &str) -> String {
    let mut seen = HashSet::new();
    let lines = lists.lines().filter(|line| !line.contains(" source: "));
    let classes = lines.map(|line| line.split_once(" id: ").map_or(line, |(class, _)| class));
    classes.filter(|class| seen.insert(*class)).flat_map(|class| [class, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_lists_name_each_class_once_and_without_its_number() {
        let lists = "a/B id: 0\nc/D id: 1 super: 0 source: /x.jar\n@lambda-proxy a/B run\na/B id: 7\ne/F\n";
        assert_eq!(class_list(lists), "a/B\n@lambda-proxy a/B run\ne/F\n");
    }
}
