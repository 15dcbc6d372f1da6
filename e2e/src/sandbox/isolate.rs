//! The mounts and the network of the new namespaces. Paths are relative to the sandbox's directory.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::host::{self, CGROUPS, HUGEPAGES_MOUNT, write};
use super::node::{self, Node, ip};
use super::{Options, SIMULATED_RANGE};
use crate::command::run;

pub const SERVICE_RANGE: &str = "10.96.0.0/16";

pub async fn isolate(options: &Options) -> Result<()> {
    let way_out = run("ip", &["route", "show", "default"]).await?;
    ensure!(way_out.is_empty(), "--guest-network would open the kubelet to a real network: {way_out}");
    let node = options.node();
    rustix::system::sethostname(node.name.as_bytes())?;
    run("mount", &["--make-rshared", "/"]).await?;
    mount("tmpfs", "/run", "mode=755").await?;
    ip(&[
        "link set lo up",
        "link add cni0 address 02:00:0a:f4:00:01 type bridge",
        &format!("address add {}/24 dev cni0", node.ip),
        "link set cni0 up",
        &format!("route add {SERVICE_RANGE} dev cni0"),
    ])
    .await?;
    if options.joins {
        node::connect().await?;
    } else {
        ip(&[&format!("route add local {SIMULATED_RANGE} dev lo")]).await?;
    }
    if options.hugepages > 0 {
        mount("hugetlbfs", HUGEPAGES_MOUNT, "pagesize=2M").await?;
    }
    if !options.no_node {
        cgroups(options).await?;
        kubelet_files(node).await?;
    }
    Ok(())
}

/// Mounts sysfs anew for this network, and the cgroups so that the sandbox's own are their root.
async fn cgroups(options: &Options) -> Result<()> {
    let (v2, hierarchies) = (host::is_cgroup_v2(), host::v1_hierarchies()?);
    if options.guest_network {
        // This is the caller's own sysfs, which the kernel will not mount directly upon itself.
        mount("tmpfs", "/sys", "mode=755").await?;
    }
    mount("sysfs", "/sys", "rw").await?;
    if v2 {
        mount("cgroup2", CGROUPS, "rw").await?;
        // A cgroup hands controllers down only while it has no processes of its own. 0 is the writer.
        let root = Path::new(CGROUPS);
        fs::create_dir(root.join("daemons"))?;
        write(root.join("daemons/cgroup.procs"), "0")?;
        for controller in host::read(root.join("cgroup.controllers"))?.split(' ') {
            write(root.join("cgroup.subtree_control"), &format!("+{controller}"))?;
        }
        return Ok(());
    }
    mount("tmpfs", CGROUPS, "mode=755").await?;
    for hierarchy in hierarchies {
        fs::create_dir(&hierarchy.directory)?;
        let none = if hierarchy.controllers.starts_with("name=") { "none," } else { "" };
        let options = format!("{none}{}", hierarchy.controllers);
        mount("cgroup", &hierarchy.directory.to_string_lossy(), &options).await?;
    }
    Ok(())
}

async fn kubelet_files(node: &Node) -> Result<()> {
    // An overlay gives the mount points below, and pods' host paths, somewhere to be made other than on the host.
    fs::create_dir("/run/var-lib")?;
    fs::create_dir("/run/var-lib-work")?;
    mount("overlay", "/var/lib", "lowerdir=/var/lib,upperdir=/run/var-lib,workdir=/run/var-lib-work").await?;
    for (private, path) in [
        // Its folder for device plugins stays here, wherever its root is.
        ("kubelet-default", "/var/lib/kubelet"),
        ("kubelet", node.kubelet_root),
        ("cni", "/var/lib/cni"),
        ("logs/node", "/var/log"),
    ] {
        fs::create_dir_all(private)?;
        fs::create_dir_all(path)?;
        run("mount", &["--bind", private, path]).await?;
    }
    // The kubelet sets these host-wide values if they differ. It gets copies that do not.
    for (sysctl, value) in [
        ("vm/overcommit_memory", "1"),
        ("vm/panic_on_oom", "0"),
        ("kernel/panic", "10"),
        ("kernel/panic_on_oops", "1"),
        ("kernel/keys/root_maxkeys", "1000000"),
        ("kernel/keys/root_maxbytes", "25000000"),
    ] {
        let (copy, real) = (sysctl.replace('/', "."), format!("/proc/sys/{sysctl}"));
        if Path::new(&real).exists() {
            write(&copy, value)?;
            run("mount", &["--bind", &copy, &real]).await?;
        }
    }
    Ok(())
}

async fn mount(kind: &str, path: &str, options: &str) -> Result<()> {
    run("mount", &["--types", kind, "--options", options, kind, path]).await.map(drop)
}
