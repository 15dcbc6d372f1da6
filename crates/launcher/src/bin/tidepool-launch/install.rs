//! Copies the launcher, and folders of our image, to where the `spark` container finds them.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{Access, access};
use tidepool_launcher::plan::{Delivery, INSTALLED_NAME, STAND_IN_HOME};

pub fn install(delivery: Delivery) -> Result<()> {
    let copied =
        copy(Path::new(delivery.folder)).with_context(|| format!("cannot install into {}", delivery.folder));
    // Spark has nothing to wait for after a failure either.
    wake(Path::new(delivery.signal)).with_context(|| format!("cannot write {}", delivery.signal))?;
    copied
}

/// Spark runs without the launcher, so a failure here does not stop the container's other work.
pub fn try_to_install(delivery: Delivery) {
    if let Err(error) = install(delivery) {
        eprintln!("Spark starts without the launcher: {error:#}");
    }
}

/// Copies a folder that has no folders in it. A link stays one, or a process could load one library twice.
pub fn copy_files(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let copy = to.join(entry.file_name());
        if !entry.file_type()?.is_symlink() {
            fs::copy(entry.path(), copy)?;
        } else if !copy.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(entry.path())?, copy)?;
        }
    }
    Ok(())
}

/// The launcher appears last and whole, since the `spark` container may look at any moment.
fn copy(folder: &Path) -> Result<()> {
    let launcher = folder.join(INSTALLED_NAME);
    if launcher.exists() {
        return Ok(());
    }
    let partial = launcher.with_extension("partial");
    fs::copy(std::env::current_exe()?, &partial)?;
    access(&partial, Access::EXEC_OK).context("the volume does not allow programs")?;
    let bin = folder.join(STAND_IN_HOME).join("bin");
    fs::create_dir_all(&bin)?;
    if !bin.join("java").is_symlink() {
        std::os::unix::fs::symlink(Path::new("../..").join(INSTALLED_NAME), bin.join("java"))?;
    }
    Ok(fs::rename(partial, launcher)?)
}

/// Ends the wait of whoever reads `signal`, now or later.
fn wake(signal: &Path) -> Result<()> {
    if signal.is_file() {
        return Ok(());
    }
    // If it is a FIFO, opening it for both directions never blocks, and closing it ends its readers' input.
    let _open = File::options().read(true).write(true).create(true).truncate(false).open(signal)?;
    // A container that restarts finds an empty file, and does not wait.
    let empty = signal.with_extension("new");
    File::create(&empty)?;
    Ok(fs::rename(empty, signal)?)
}
