//! Installs one set of Python packages with uv, and then hands them out to drivers as one archive.
//!
//! A request is one line. The answer is a line with the size, and then the bytes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use tidepool_common::secrets::mask_urls;
use tidepool_launcher::download::TIMEOUT;
use tidepool_launcher::failure::Failure;
use tidepool_launcher::plan::{Packages, variable};

use crate::{connect_client, process};

/// Jobs get these from Spark's image, in its own version, whatever a package asks for.
const FROM_THE_IMAGE: &str = "pyspark\npyspark-client\npy4j\n";
const ARCHIVE: &str = "packages.tar";
const LONGEST_REQUEST: u64 = 256;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Kubernetes keeps 4 KiB of a container's last message.
const LONGEST_REASON: usize = 800;

pub fn install_and_serve(packages: &Packages) -> Result<u8> {
    let expected = std::env::var(variable::PACKAGES_REQUEST).context("no request to expect")?;
    if let Err(error) = install(packages) {
        let reason: String = format!("{error:#}").chars().take(LONGEST_REASON).collect();
        fs::write(&packages.termination_log, Failure::other(reason).to_message())?;
        return Ok(1);
    }
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, packages.port))?;
    eprintln!("The packages are ready");
    let archive = Path::new(&packages.work_dir).join(ARCHIVE);
    std::thread::scope(|threads| {
        for caller in listener.incoming().flatten() {
            // A caller for whom there is no thread is hung up on, and tries again.
            std::thread::Builder::new().spawn_scoped(threads, || send(caller, &expected, &archive)).ok();
        }
    });
    Ok(0)
}

fn install(packages: &Packages) -> Result<()> {
    let folder = Path::new(&packages.work_dir);
    let site = folder.join("site");
    fs::create_dir_all(&site)?;
    let python = packages.python.clone().unwrap_or_else(process::python);
    if packages.is_connect_client {
        connect_client::copy_pyspark(&python, &site)?;
    }
    if !(packages.is_connect_client && connect_client::is_complete(&python, &site)) {
        run_uv(packages, &python)?;
    }
    if packages.is_connect_client {
        connect_client::prune(&site);
    }
    let packed =
        Command::new("tar").args(["-c", "-f", ARCHIVE, "-C", "site", "."]).current_dir(folder).status();
    ensure!(packed.context("the image has no tar")?.success(), "tar cannot pack them: is the disk full?");
    for spent in ["site", "cache"] {
        fs::remove_dir_all(folder.join(spent)).ok();
    }
    Ok(())
}

fn run_uv(packages: &Packages, python: &str) -> Result<()> {
    let folder = Path::new(&packages.work_dir);
    fs::write(folder.join("requirements.txt"), packages.requirements.join("\n") + "\n")?;
    fs::write(folder.join("excluded.txt"), FROM_THE_IMAGE)?;
    let mut uv = Command::new(&packages.uv)
        .args([
            "pip",
            "install",
            "--requirements=requirements.txt",
            "--excludes=excluded.txt",
            "--target=site",
        ])
        .args(["--cache-dir=cache", "--compile-bytecode", "--no-python-downloads", "--color=never"])
        .arg(format!("--python={python}"))
        .current_dir(folder)
        .stdin(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run uv")?;
    let reason = relay(BufReader::new(uv.stderr.take().context("no pipe")?), io::stderr())?;
    let status = uv.wait()?;
    if !status.success() {
        bail!(if reason.is_empty() { format!("uv ended with {status}") } else { reason });
    }
    Ok(())
}

/// Passes uv's progress on without the logins in its URLs, and returns its error as one line.
fn relay(from: impl BufRead, mut to: impl Write) -> io::Result<String> {
    let mut error = Vec::new();
    for line in from.split(b'\n') {
        let mut line = line?;
        mask_urls(&mut line);
        let line = String::from_utf8_lossy(&line);
        writeln!(to, "{line}")?;
        if line.starts_with("error: ") || !error.is_empty() {
            error.extend(line.split_whitespace().map(String::from));
        }
    }
    Ok(error.join(" ").trim_start_matches("error: ").replace(" cause: ", ": "))
}

fn send(mut caller: TcpStream, expected: &str, archive: &Path) -> io::Result<()> {
    caller.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    caller.set_write_timeout(Some(TIMEOUT))?;
    let mut request = String::new();
    BufReader::new((&caller).take(LONGEST_REQUEST)).read_line(&mut request)?;
    // The time that digests take to compare gives nothing away.
    if Sha256::digest(request.trim_end()) != Sha256::digest(expected) {
        return Ok(());
    }
    let file = File::open(archive)?;
    caller.write_all(format!("{}\n", file.metadata()?.len()).as_bytes())?;
    while rustix::fs::sendfile(&caller, &file, None, 16 << 20)? > 0 {}
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uvs_error_becomes_one_line_with_no_login() {
        let output = "Using CPython 3.11\nerror: Request failed\n  cause: Failed to fetch: http://me:hunter2@index/six/\n";
        let mut shown = Vec::new();
        let reason = relay(output.as_bytes(), &mut shown).unwrap();
        assert!(
            reason.starts_with("Request failed: Failed to fetch: http://") && reason.ends_with("@index/six/")
        );
        let shown = String::from_utf8(shown).unwrap();
        assert!(shown.starts_with("Using CPython") && !(shown + &reason).contains("hunter2"));
    }
}
