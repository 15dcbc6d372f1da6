"""Prints what its driver and an executor see, one fact a line."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

from pyspark import SparkContext, SparkFiles

MODULES = ["double", "triple", "zipped", "egg", "wheeled", "rates"]
# The program itself, and what Spark or Tidepool put beside a job's files.
NOT_THE_JOBS = {"show.py", "stdout", "stderr", "artifacts", "__pycache__", "tidepool-guard.jar"}


def describe(path: Path) -> str:
    if path.is_dir():
        return f"{path.name}/ has {' '.join(sorted(it for it in os.listdir(path) if it[0] != '.'))}"
    if path.suffix in {".txt", ".conf"}:
        return f"{path.name} says {path.read_text().strip()}"
    return path.name


def entries(folder: str) -> list[str]:
    paths = Path(folder).iterdir()
    return [describe(path) for path in paths if path.name not in NOT_THE_JOBS and path.name[0] != "."]


def can_import(module: str) -> bool:
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True


def facts() -> list[str]:
    seen = [f"file {entry}" for entry in entries(".")]
    seen += [f"SparkFiles {entry}" for entry in entries(SparkFiles.getRootDirectory())]
    seen += [f"mounted {entry}" for entry in entries("/mnt")]
    seen += [f"module {module}" for module in MODULES if can_import(module)]
    seen += [f"variable {name}={value}" for name, value in os.environ.items() if name.startswith("JOB_")]
    if os.access("run.sh", os.X_OK):
        seen.append(f"run.sh prints {subprocess.check_output('./run.sh', text=True).strip()}")
    return seen


if __name__ == "__main__":
    spark = SparkContext()
    conf = spark.getConf()
    asked = conf.get("spark.job.show", "").split(",")
    settings = [pair for pair in conf.getAll() if pair[0].startswith("spark.job.") or pair[0] in asked]
    lines = [f"driver argument {at} <{word}>" for at, word in enumerate(sys.argv[1:])]
    lines += [f"driver setting {key}={value}" for key, value in settings if key != "spark.job.show"]
    lines += [f"driver {fact}" for fact in facts()]
    lines += [f"executor {fact}" for fact in spark.range(1, numSlices=1).flatMap(lambda _: facts()).collect()]
    print("".join(f"SEEN {line}\n" for line in [*lines, "the end"]), flush=True)
    spark.stop()
