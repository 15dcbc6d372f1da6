"""Fetches Python packages from the pod that installed them, and packs a job's own for the server's executors."""

from __future__ import annotations

import io
import os
import socket
import subprocess
import sys
import tarfile
import time

from .plan import PackageSet

TIMEOUT_SECONDS = 120
PAUSE_SECONDS = 0.5
ON_EXECUTOR = "tidepool-packages"
# Spark lets a session choose its executors' interpreter, but not their path.
INTERPRETER = "tidepool-python"
INTERPRETER_SCRIPT = """#!/bin/sh
PYTHONPATH="$(cd "$(dirname "$0")" && pwd):$PYTHONPATH" exec '{python}' "$@"
"""


def fetch(packages: PackageSet) -> None:
    """The operator makes that pod again if it has been lost, so this keeps trying for a while."""
    os.makedirs(packages.folder, exist_ok=True)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            return download(packages)
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            if time.monotonic() > deadline:
                raise RuntimeError(f"cannot fetch the job's Python packages, so run it again: {error}") from None
        time.sleep(PAUSE_SECONDS)


def download(packages: PackageSet) -> None:
    host, _, port = packages.server.rpartition(":")
    request = f"{packages.id} {os.environ.get('TIDEPOOL_PACKAGES_KEY', '')}\n"
    with socket.create_connection((host, int(port)), timeout=TIMEOUT_SECONDS) as server:
        server.sendall(request.encode())
        left = int(server.makefile("rb", buffering=0).readline())
        command = ["tar", "-x", "-i", "-b", "2048", "-f", "-", "-C", packages.folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as tar:
            assert tar.stdin
            buffer = memoryview(bytearray(1 << 20))
            while count := server.recv_into(buffer):
                tar.stdin.write(buffer[:count])
                left -= count
    if left or tar.returncode:
        raise OSError("the download was cut short, or the disk is full")


def pack(packages: PackageSet) -> str:
    """Returns an archive of the packages, with an interpreter that finds them."""
    # Spark keeps the modes of files only for this ending. Compressing would take longer than it saves.
    path = f"{packages.folder}.tar.gz"
    if not os.path.exists(path):
        script = INTERPRETER_SCRIPT.format(python=os.environ.get("PYSPARK_PYTHON", "python3")).encode()
        entry = tarfile.TarInfo(INTERPRETER)
        entry.size, entry.mode = len(script), 0o755
        with tarfile.open(path, "w:gz", compresslevel=0) as archive:
            for name in os.listdir(packages.folder):
                archive.add(os.path.join(packages.folder, name), name)
            archive.addfile(entry, io.BytesIO(script))
    return path


def is_from(packages: PackageSet, module: str) -> bool:
    return (sys.modules[module].__file__ or "").startswith(packages.folder + "/")
