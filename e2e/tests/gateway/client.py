"""What the tests have their Connect client do."""

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import grpc
from pyspark.sql import SparkSession

REMOTE = os.environ.pop("SPARK_REMOTE")
TARGET = REMOTE.removeprefix("sc://").split("/")[0]
TOKEN = REMOTE.split("Bearer%20")[1]


def session(options: str = "", address: str = f"sc://{TARGET}") -> Any:
    """With the Secret's address, unless there are `options` in place of its own."""
    return SparkSession.builder.remote(f"{address}/{options}" if options else REMOTE).create()


def total(spark: Any, table: str = "range(100)") -> int:
    return spark.sql(f"select sum(id) from {table}").collect()[0][0]


def slow(spark: Any, tasks: int) -> int:
    return len(spark.sql(f"select java_method('java.lang.Thread', 'sleep', 1000L) from range(0, {tasks}, 1, {tasks})").collect())


def start_doomed_client(tasks: int) -> subprocess.Popen[bytes]:
    """Another process, which runs one long query."""
    query = f"select java_method('java.lang.Thread', 'sleep', 1000L) from range(0, {tasks}, 1, {tasks})"
    program = f"from pyspark.sql import SparkSession; SparkSession.builder.remote({REMOTE!r}).create().sql({query!r}).collect()"
    return subprocess.Popen([sys.executable, "-c", program])


def error_of(act: Callable[[], Any]) -> str:
    try:
        return f"no error, but {act()}"
    except Exception as error:  # noqa: BLE001 - the test reads it
        return str(error)


def probe(channel: grpc.Channel) -> str:
    return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30, wait_for_ready=True).hex()


def calls(count: int) -> list[Any]:
    channel = grpc.insecure_channel(TARGET)
    call = channel.unary_unary("/spark.connect.SparkConnectService/Config")
    return [call.future(b"", metadata=[("authorization", f"Bearer {TOKEN}")]) for _ in range(count)]
