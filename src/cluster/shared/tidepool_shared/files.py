"""Puts the files that a job's settings list where a driver of its own would have them."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
from dataclasses import dataclass

from .plan import Refused

KINDS = {"spark.files": "file", "spark.archives": "archive", "spark.submit.pyFiles": "pyfile"}


@dataclass
class Artifact:
    address: str
    # The keyword by which Spark's `addArtifacts` takes it.
    kind: str


def local_path(address: str) -> str:
    return re.sub("^(local|file):(//)?", "", address)


def stage(settings: dict[str, str]) -> list[Artifact]:
    """Takes the lists out of `settings`, and returns what the executors are to get."""
    artifacts = []
    for key, kind in KINDS.items():
        for entry in filter(None, map(str.strip, settings.pop(key, "").split(","))):
            pattern, _, alias = local_path(entry).partition("#")
            paths = [pattern] if os.path.isfile(pattern) else sorted(glob.glob(pattern))
            if not paths:
                raise Refused(f"{key} names {pattern}, which is neither among the job's files nor in its image")
            artifacts += [place(os.path.abspath(path), alias or os.path.basename(path), kind) for path in paths]
    return artifacts


def place(path: str, name: str, kind: str) -> Artifact:
    target = os.path.abspath(name)
    if kind == "archive":
        if path == target:
            os.makedirs(".tidepool-archives", exist_ok=True)
            path = shutil.move(path, os.path.abspath(".tidepool-archives"))
        shutil.unpack_archive(path, target, "zip" if path.endswith(".jar") else None)
        return Artifact(f"{path}#{name}", kind)
    if path != target:
        shutil.copy(path, target)
    if kind == "pyfile" and not target.endswith(".py"):
        sys.path.insert(1, target)
    return Artifact(target, kind)
