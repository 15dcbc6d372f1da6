"""The arguments are `--conf KEY=VALUE` for each of the job's settings, the program, and the program's own."""

from __future__ import annotations

import atexit
import importlib
import os
import runpy
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import files, packages
from .plan import Plan, Refused

# A server that has gone must not keep the pod. The gateway ends what is left.
END_TIMEOUT_SECONDS = 5
# PySpark's words for what only a driver with a JVM can do.
NEEDS_A_DRIVER = (
    "CANNOT_CONFIGURE_SPARK_CONNECT_MASTER",
    "CONTEXT_UNAVAILABLE_FOR_REMOTE_CLIENT",
    "JVM_ATTRIBUTE_NOT_SUPPORTED",
    "NOT_IMPLEMENTED",
)


def parse(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    settings = {}
    while arguments[0] == "--conf":
        key, _, value = arguments[1].partition("=")
        settings[key] = value
        arguments = arguments[2:]
    return settings, arguments


def use_packages(plan: Plan) -> None:
    """The job's own come first, and then the client's, and both before the image's."""
    for each in filter(None, [plan.client, plan.packages]):
        packages.fetch(each)
        sys.path.insert(1, each.folder)
        os.environ["PYTHONPATH"] = each.folder + os.pathsep + os.environ["PYTHONPATH"]
    importlib.invalidate_caches()


def end_with_job(end: Callable[[], None]) -> None:
    """Python starts no thread once it is exiting, so this one waits from the start."""
    job, is_over = os.getpid(), threading.Event()

    def end_once_over() -> None:
        is_over.wait()
        end()

    ender = threading.Thread(target=end_once_over, daemon=True)
    ender.start()

    def end_in_time() -> None:
        if os.getpid() == job:
            is_over.set()
            ender.join(END_TIMEOUT_SECONDS)

    def terminate(number: int, _frame: Any) -> None:
        end_in_time()
        os._exit(128 + number)

    atexit.register(end_in_time)
    signal.signal(signal.SIGTERM, terminate)


def main() -> None:
    plan = Plan.from_environment()
    settings, (program, *arguments) = parse(sys.argv[1:])
    use_packages(plan)
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    # These can be imported only now.
    from pyspark.errors import PySparkException

    from . import sessions, sql

    all_sessions = sessions.Sessions(plan, settings, files.stage(settings))
    all_sessions.take_over()
    end_with_job(all_sessions.end)
    if plan.is_sql:
        return sql.run(program, arguments)
    sys.argv = [program, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.abspath(program)))
    try:
        runpy.run_path(os.path.abspath(program), run_name="__main__")
    except PySparkException as error:
        if error.getCondition() in NEEDS_A_DRIVER:
            raise Refused(f"give this job a session of its own, since a shared one has no JVM: {error}") from error
        raise


main()
