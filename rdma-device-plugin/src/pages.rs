//! Our files on hugetlbfs.
//!
//! ```text
//! tidepool-mempool-64Mi/      root only
//!   spare/                    filled files that no container has seen
//!   tenancy-<random>/         mounted into one container: unit-*, daemon.sock
//! ```
//!
//! A file goes one way, from `spare` to a tenancy to deletion. None is ever cleaned and used again, because
//! its last tenant may still have it mapped. A tenant that is root can change its own directory, so whatever
//! goes there is prepared in `spare` and renamed into place, and no link there is followed.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FallocateFlags, fallocate, statfs};

use crate::numa::{self, Node};
use crate::unit::{Size, UnitId};

const SOCKET: &str = "daemon.sock";

pub fn new_tenancy_name() -> String {
    format!("tenancy-{:016x}", fastrand::u64(..))
}

pub fn is_tenancy_name(name: &str) -> bool {
    name.strip_prefix("tenancy-")
        .is_some_and(|id| id.len() == 16 && id.bytes().all(|b| b.is_ascii_hexdigit()))
}

/// The page size of `dir`, which must be on hugetlbfs and suit the unit.
pub fn page_size(dir: &Path, unit: Size) -> Result<Size> {
    let name = dir.display();
    let hint = format!("mount it with `mount -t hugetlbfs -o pagesize=2M none {name}`, or give another");
    let filesystem =
        statfs(dir).with_context(|| format!("cannot open --hugepages-dir {name}; create and {hint}"))?;
    ensure!(filesystem.f_type == libc::HUGETLBFS_MAGIC, "--hugepages-dir {name} is not on hugetlbfs; {hint}");
    let page = Size(filesystem.f_bsize.try_into()?);
    ensure!(
        unit.0.is_multiple_of(page.0),
        "a unit of {unit} is no multiple of the {page} pages in {name}; use --unit {}, or a mount with smaller pages",
        Size(unit.0.next_multiple_of(page.0))
    );
    Ok(page)
}

/// A filled file that no container has seen. Dropping it frees its pages.
pub struct Spare(PathBuf);

impl Drop for Spare {
    fn drop(&mut self) {
        // It is gone already if it went to a tenancy, and the next start clears what is left.
        let _ = fs::remove_file(&self.0);
    }
}

pub struct Pages {
    root: PathBuf,
    sysfs: PathBuf,
    unit: Size,
    page: Size,
}

impl Pages {
    pub fn open(root: &Path, sysfs: &Path, unit: Size, page: Size) -> Result<Self> {
        let open = || -> io::Result<PathBuf> {
            make_dir(root, 0o700)?;
            remove_dir(&root.join("spare"))?;
            make_dir(&root.join("spare"), 0o700)?;
            std::path::absolute(root)
        };
        let root = open().with_context(|| format!("cannot prepare {}; run as root", root.display()))?;
        Ok(Self { root, sysfs: sysfs.to_owned(), unit, page })
    }

    /// Makes a file with every page in place, zeroed by the kernel. This is the slow step.
    pub fn fill(&self, node: Node) -> Result<Spare> {
        let (needed, page) = (self.unit.0 / self.page.0, self.page);
        // Look first: a fill that runs out has zeroed pages, and kept them from others, for nothing.
        let counters = self.counters(node);
        let count = |file| fs::read_to_string(counters.join(file)).ok()?.trim().parse::<u64>().ok();
        if let Some(free) = count("free_hugepages").filter(|&free| free < needed) {
            bail!(
                "a unit needs {needed} hugepages of {page} and {free} are free; raise {}, or lower --units. \
                 A deleted pod keeps its pages until its last process ends",
                counters.join("nr_hugepages").display()
            );
        }
        let spare = self.spare_name();
        let file = File::create_new(&spare.0).context("cannot create a unit's file")?;
        file.set_permissions(Permissions::from_mode(0o666))?;
        let allocate = || fallocate(&file, FallocateFlags::empty(), 0, self.unit.0);
        numa::on_node(node, || Ok(rustix::io::retry_on_intr(allocate)?)).with_context(|| {
            format!(
                "cannot take {needed} hugepages of {page}; check this pod's hugepages-{page} limit, \
                 the mount's size and {}",
                counters.display()
            )
        })?;
        Ok(spare)
    }

    pub fn directory(&self, tenancy: &str) -> PathBuf {
        self.root.join(tenancy)
    }

    /// The tenancies that have a directory.
    pub fn tenancies(&self) -> io::Result<Vec<String>> {
        let names =
            fs::read_dir(&self.root)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|name| is_tenancy_name(name)).collect())
    }

    /// Makes the tenancy's directory if need be, and listens on a new socket in it.
    pub fn listen(&self, tenancy: &str) -> io::Result<UnixListener> {
        make_dir(&self.directory(tenancy), 0o755)?;
        // By way of a descriptor, since a socket's path may have only 107 bytes.
        let spares = File::open(self.root.join("spare"))?;
        let draft = Spare(format!("/proc/self/fd/{}/{SOCKET}", spares.as_raw_fd()).into());
        let listener = UnixListener::bind(&draft.0)?;
        fs::set_permissions(&draft.0, Permissions::from_mode(0o666))?;
        fs::rename(&draft.0, self.directory(tenancy).join(SOCKET))?;
        Ok(listener)
    }

    pub fn give(&self, spare: Spare, tenancy: &str, id: UnitId) -> io::Result<()> {
        fs::rename(&spare.0, self.directory(tenancy).join(id.to_string()))
    }

    /// Whether the tenancy has this unit with all its pages.
    pub fn is_whole(&self, tenancy: &str, id: UnitId) -> bool {
        fs::symlink_metadata(self.directory(tenancy).join(id.to_string())).is_ok_and(|file| {
            file.is_file() && file.len() == self.unit.0 && file.blocks() * 512 >= self.unit.0
        })
    }

    /// Deletes a tenancy's directory. Whoever still has its files mapped keeps those pages, and only those.
    pub fn remove(&self, tenancy: &str) -> io::Result<()> {
        remove_dir(&self.directory(tenancy))
    }

    fn spare_name(&self) -> Spare {
        Spare(self.root.join(format!("spare/{:016x}", fastrand::u64(..))))
    }

    fn counters(&self, node: Node) -> PathBuf {
        let scope = node.map_or("kernel/mm".to_owned(), |node| format!("devices/system/node/node{node}"));
        self.sysfs.join(format!("{scope}/hugepages/hugepages-{}kB", self.page.0 >> 10))
    }
}

fn make_dir(dir: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    fs::set_permissions(dir, Permissions::from_mode(mode))
}

fn remove_dir(dir: &Path) -> io::Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
