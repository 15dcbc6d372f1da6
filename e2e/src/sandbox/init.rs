//! PID 1 of the sandbox: starts Kubernetes, reaps orphans, and restarts daemons.

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use kube::Api;
use rustix::process::{WaitOptions, wait as reap};

use super::daemons::{Daemon, configure};
use super::isolate::isolate;
use super::{Options, State};
use crate::command::run;
use crate::{SPARK_4, client, paths, wait};

pub async fn init(state: &State) -> Result<()> {
    std::env::set_current_dir(state.dir())?;
    let init = Init { state, options: state.options()?, daemons: RefCell::default() };
    isolate(&init.options).await?;
    configure(state, &init.options).await?;
    if init.options.joins {
        init.node().await?;
    } else if init.options.no_node {
        init.control_plane().await?;
    } else {
        tokio::try_join!(init.control_plane(), init.node())?;
    }
    fs::write(state.ready(), "")?;
    // Only now, since reaping would take the exit status of the commands above.
    loop {
        init.tend()?;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

struct Init<'a> {
    state: &'a State,
    options: Options,
    /// With the process of each that runs.
    daemons: RefCell<Vec<(Daemon, Option<u32>)>>,
}

impl Init<'_> {
    async fn control_plane(&self) -> Result<()> {
        self.start(&[Daemon::Etcd]).await?;
        self.start(&[Daemon::ApiServer]).await?;
        let version = client().await?.apiserver_version().await?.git_version;
        ensure!(
            version.contains(self.options.kubernetes.as_deref().unwrap_or_default()),
            "this is Kubernetes {version}"
        );
        self.start(&[Daemon::ControllerManager, Daemon::Scheduler]).await?;
        let accounts = Api::<ServiceAccount>::namespaced(client().await?, "default");
        wait::until("the controller manager", 120, async || Ok(accounts.get_opt("default").await?.is_some()))
            .await
    }

    async fn node(&self) -> Result<()> {
        // The images that were built from this checkout.
        let built = fs::read_dir(paths::target().join("images")).into_iter().flatten().flatten();
        let mut images: Vec<_> = built.map(|entry| entry.path()).collect();
        images.retain(|file| file.extension().is_some_and(|extension| extension == "tar"));
        if !self.options.image.is_empty() {
            images.clone_from(&self.options.image);
        }
        if self.options.has_store() {
            copy_store().await?;
        } else {
            images.push(paths::cache().join("images/pause.tar"));
        }
        self.start(&[Daemon::Containerd]).await?;
        let kubelet = async {
            Daemon::ApiServer.serving().await?;
            self.start(&[Daemon::Kubelet, Daemon::Proxy]).await?;
            if self.options.joins { Ok(()) } else { self.start(&[Daemon::Dns]).await }
        };
        tokio::try_join!(kubelet, import(&images))?;
        if let Some(version) = &self.options.spark {
            stand_in_for_newest_spark(version).await?;
        }
        let nodes = Api::<Node>::all(client().await?);
        wait::until("the node to take pods", 120, async || {
            Ok(nodes.get(self.options.node().name).await?.spec.is_some_and(|spec| spec.taints.is_none()))
        })
        .await
    }

    async fn start(&self, daemons: &[Daemon]) -> Result<()> {
        for &daemon in daemons {
            let pid = daemon.spawn(self.state, &self.options)?;
            self.daemons.borrow_mut().push((daemon, Some(pid)));
        }
        for daemon in daemons {
            daemon.serving().await?;
        }
        Ok(())
    }

    fn tend(&self) -> Result<()> {
        let ended: Vec<_> = std::iter::from_fn(|| reap(WaitOptions::NOHANG).ok().flatten())
            .map(|(pid, _)| pid.as_raw_pid().cast_unsigned())
            .collect();
        for (daemon, pid) in self.daemons.borrow_mut().iter_mut() {
            pid.take_if(|pid| ended.contains(pid));
            if pid.is_none() && !daemon.stop_file(self.state).exists() {
                *pid = Some(daemon.spawn(self.state, &self.options)?);
            }
        }
        Ok(())
    }
}

/// Gives containerd a root of its own with Spark already unpacked. It changes nothing in place but its
/// databases, so everything else can be a hard link.
async fn copy_store() -> Result<()> {
    let store = paths::cache().join("store");
    run("cp", &["--archive", "--link", &store.to_string_lossy(), "containerd"]).await?;
    for database in
        ["io.containerd.metadata.v1.bolt/meta.db", "io.containerd.snapshotter.v1.overlayfs/metadata.db"]
    {
        fs::remove_file(format!("containerd/{database}"))?;
        fs::copy(store.join(database), format!("containerd/{database}"))?;
    }
    Ok(())
}

async fn import(images: &[PathBuf]) -> Result<()> {
    for image in images {
        run("ctr", &["--namespace", "k8s.io", "images", "import", &image.to_string_lossy()]).await?;
    }
    Ok(())
}

/// The examples then run on that version as they are written.
async fn stand_in_for_newest_spark(version: &str) -> Result<()> {
    import(&[paths::cache().join(format!("images/spark-{version}.tar"))]).await?;
    let (source, name) = (format!("docker.io/apache/spark:{version}"), format!("docker.io/{SPARK_4}"));
    run("ctr", &["--namespace", "k8s.io", "images", "tag", "--force", &source, &name]).await.map(drop)
}
