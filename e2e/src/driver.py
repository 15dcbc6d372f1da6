"""The driver or the Connect client that a test steers: POST runs Python, and GET is how a held task asks whether it may end."""

# ruff: noqa: S102 - running what the test sends is this program's job

import ast
import json
import os
import socket
import sys
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.request import urlopen

import pyspark
from pyspark.sql import SparkSession

ADDRESS = (os.environ["SPARK_LOCAL_HOSTNAME"], int(sys.argv[1]))


@dataclass
class Job:
    held: set[int]
    pods: dict[int, str] = field(default_factory=dict)


spark: Any = None
sc: Any = None
jobs: dict[str, Job] = {}
answers: dict[str, Future[list[int]]] = {}
background = ThreadPoolExecutor(8)


def connect(settings: str) -> str:
    global spark, sc
    pyspark.SparkContext._ensure_initialized()
    conf = pyspark.SparkConf().setAll([(key, str(value)) for key, value in json.loads(settings).items()])
    sc = pyspark.SparkContext(conf=conf)
    spark = SparkSession(sc)
    return sc.applicationId


def hold(name: str, tasks: int) -> None:
    gate = f"http://{ADDRESS[0]}:{ADDRESS[1]}/{name}"

    def square(task: int) -> int:
        while json.load(urlopen(f"{gate}/{task}/{socket.gethostname()}")):
            time.sleep(0.3)
        return task * task

    jobs[name] = Job(held=set(range(tasks)))
    answers[name] = background.submit(sc.parallelize(range(tasks), tasks).map(square).collect)


def started(name: str) -> list[str]:
    if answers[name].done():
        answers[name].result()
    return [pod for _, pod in sorted(jobs[name].pods.items())]


def release(name: str, task: int) -> None:
    jobs[name].held.discard(task)


def finish(name: str) -> list[int]:
    jobs[name].held.clear()
    return answers[name].result()


def stages() -> list[dict[str, Any]]:
    sc._jsc.sc().listenerBus().waitUntilEmpty()
    port = sc.getConf().get("spark.ui.port", "4040")
    return json.load(urlopen(f"http://127.0.0.1:{port}/api/v1/applications/{sc.applicationId}/stages"))


def failed_tasks() -> int:
    return sum(stage["numFailedTasks"] + stage["numKilledTasks"] + stage["attemptId"] for stage in stages())


def evaluate(code: str) -> Any:
    program = ast.parse(code)
    last = program.body[-1]
    if not isinstance(last, ast.Expr):
        return exec(code, globals())
    program.body.pop()
    exec(compile(program, "<test>", "exec"), globals())
    return eval(compile(ast.Expression(last.value), "<test>", "eval"), globals())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        _, name, task, pod = self.path.split("/")
        jobs[name].pods[int(task)] = pod
        self.reply(200, json.dumps(int(task) in jobs[name].held))

    def do_POST(self) -> None:
        code = self.rfile.read(int(self.headers["Content-Length"])).decode()
        try:
            self.reply(200, json.dumps(evaluate(code)))
        except Exception:  # noqa: BLE001 - whatever went wrong belongs in the test's report
            self.reply(500, traceback.format_exc()[:4000])

    def reply(self, status: int, body: str) -> None:
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(body.encode())


server = ThreadingHTTPServer(ADDRESS, Handler)
# The reply to the call that stops the server is sent before the program ends.
server.daemon_threads = False
server.serve_forever()
