"""Gives each session that the job makes its settings and files, and ends them all when the job ends."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import uuid
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from pyspark.errors import AnalysisException
from pyspark.sql.connect.catalog import Catalog
from pyspark.sql.connect.client import SparkConnectClient
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.session import SparkSession

from . import packages
from .files import KINDS, Artifact
from .plan import Plan, Refused

ADVICE = "set it in the Cluster's spec.connect.sparkConf, or give the job a session of its own"
# The address is no setting, and the Application has a name already.
NOT_FOR_THE_SERVER = ("spark.remote", "spark.app.name")
# Spark turns these off by itself where a driver lacks pandas or Arrow, and so its executors do too.
WITHOUT_ARROW = {
    "spark.sql.execution.pythonUDF.arrow.enabled": "false",
    "spark.sql.execution.pythonUDTF.arrow.enabled": "false",
}
COMMENTS = r"(?is)(\s|--[^\n]*\n|/\*((?!\*/).)*\*/)*"
MAKES_GLOBAL_VIEW = re.compile(COMMENTS + r"CREATE\s+(OR\s+REPLACE\s+)?GLOBAL\s+TEMP")
CACHES_TABLE = re.compile(COMMENTS + r"CACHE\s")


def first_session_id(user: str) -> str:
    """The next attempt can work it out, and so end it."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, user))


def with_parameters(address: str, **parameters: str) -> str:
    slash = "" if ";" in address else "/"
    return address + slash + "".join(f";{name}={quote(value, safe='')}" for name, value in parameters.items())


class Sessions:
    def __init__(self, plan: Plan, settings: dict[str, str], artifacts: list[Artifact]) -> None:
        self.plan = plan
        self.artifacts = artifacts
        self.address = os.environ["SPARK_REMOTE"]
        if token := os.environ.pop("TIDEPOOL_CONNECT_TOKEN", None):
            self.address = with_parameters(self.address, authorization=f"Bearer {token.strip()}")
        lacks_arrow = any(packages.is_from(plan.client, module) for module in ("pandas", "pyarrow"))
        self.settings = {**WITHOUT_ARROW, **settings} if lacks_arrow else settings
        self.builders_settings: dict[str, Any] = {}
        self.made: list[SparkSession] = []
        self.cached: list[DataFrame] = []
        self.has_cached_table = False

    def take_over(self) -> None:
        """PySpark has no hooks for these, so they are replaced."""
        start, stop, sql = SparkSession.__init__, SparkSession.stop, SparkSession.sql
        persist, cache_table = DataFrame.persist, Catalog.cacheTable

        def start_session(session: SparkSession, connection: Any, *rest: Any, **named: Any) -> None:
            if connection != os.environ["SPARK_REMOTE"]:
                return start(session, connection, *rest, **named)
            first = {} if self.made else {"session_id": first_session_id(self.plan.user)}
            start(session, with_parameters(self.address, user_id=self.plan.user, **first), *rest, **named)
            self.prepare(session)

        def stop_session(session: SparkSession) -> None:
            self.drop_cached(session)
            stop(session)

        def run_sql(session: SparkSession, sqlQuery: str, *rest: Any, **named: Any) -> Any:
            if MAKES_GLOBAL_VIEW.match(sqlQuery):
                refuse_global_view()
            self.has_cached_table |= bool(CACHES_TABLE.match(sqlQuery))
            return sql(session, sqlQuery, *rest, **named)

        def note_cached(frame: DataFrame, *rest: Any, **named: Any) -> Any:
            self.cached.append(frame)
            return persist(frame, *rest, **named)

        def note_cached_table(catalog: Catalog, *rest: Any, **named: Any) -> None:
            self.has_cached_table = True
            cache_table(catalog, *rest, **named)

        def apply_options(builder: Any, session: SparkSession) -> None:
            """PySpark's own would pass over a setting that the server refuses."""
            self.apply(session, builder._options)
            self.builders_settings.update(builder._options)

        replace(SparkSession, "__init__", start_session)
        replace(SparkSession, "stop", stop_session)
        replace(SparkSession, "sql", run_sql)
        replace(DataFrame, "persist", note_cached)
        replace(Catalog, "cacheTable", note_cached_table)
        replace(DataFrame, "createGlobalTempView", refuse_global_view)
        replace(DataFrame, "createOrReplaceGlobalTempView", refuse_global_view)
        replace(SparkSession.Builder, "_apply_options", apply_options)
        self.follow("newSession", self.prepare_sibling)
        self.follow("cloneSession", self.made.append)

    def follow(self, method: str, adopt: Callable[[SparkSession], None]) -> None:
        """Some versions have this way to make a session, which does not call `__init__`."""
        make: Any = vars(SparkSession).get(method)

        def make_and_adopt(*rest: Any, **named: Any) -> SparkSession:
            session = make(*rest, **named)
            adopt(session)
            return session

        if make:
            replace(SparkSession, method, make_and_adopt)

    def prepare_sibling(self, session: SparkSession) -> None:
        """In a driver of its own, a new session has the settings with which the first was built."""
        self.prepare(session)
        self.apply(session, self.builders_settings)

    def prepare(self, session: SparkSession) -> None:
        self.made.append(session)
        # This call waits for the server, which the next would not.
        _ = session.version
        if self.plan.earlier_user and len(self.made) == 1:
            self.end_earlier_attempt(self.plan.earlier_user)
        self.apply(session, self.settings)
        for artifact in self.artifacts:
            session.addArtifacts(artifact.address, **{artifact.kind: True})
        if self.plan.packages and self.plan.has_own_packages:
            session.addArtifacts(f"{packages.pack(self.plan.packages)}#{packages.ON_EXECUTOR}", archive=True)
            interpreter = f"./{packages.ON_EXECUTOR}/{packages.INTERPRETER}"
            session.conf.set("spark.sql.execution.pyspark.python", interpreter)

    def end_earlier_attempt(self, user: str) -> None:
        """The gateway does this too, unless it has been replaced since that attempt's last call."""
        client = SparkConnectClient(with_parameters(self.address, user_id=user, session_id=first_session_id(user)))
        with contextlib.closing(client):
            client.release_session()

    def apply(self, session: SparkSession, settings: dict[str, Any]) -> None:
        """A setting that the server cannot change is refused, unless it has that value anyway."""
        for key, value in settings.items():
            if key in NOT_FOR_THE_SERVER or self.try_to_set(session, key, value):
                continue
            if str(session.conf.get(key, None)).lower() != str(value).lower():
                raise Refused(f"{key} is the same for all jobs in a shared session: {ADVICE}")

    def try_to_set(self, session: SparkSession, key: str, value: Any) -> bool:
        if key.startswith(tuple(self.plan.fixed_settings)) or key in KINDS:
            return False
        try:
            session.conf.set(key, value)
        except AnalysisException as error:
            if "CANNOT_MODIFY" in (error.getCondition() or "") or "modify the value" in str(error):
                return False
            raise
        return True

    def drop_cached(self, session: SparkSession) -> None:
        """The server has one cache for all sessions. It would keep these, and answer later jobs from them."""
        for frame in [frame for frame in self.cached if frame.sparkSession is session]:
            with contextlib.suppress(Exception):
                frame.unpersist()
        self.cached = [frame for frame in self.cached if frame.sparkSession is not session]
        # The name may be a view's that is gone, or depend on the database that was in use.
        if self.has_cached_table and not session.is_stopped:
            with contextlib.suppress(Exception):
                session.catalog.clearCache()

    def end(self) -> None:
        """Releasing a session stops its queries. It takes no lock, since the job's own thread may hold one."""
        for session in self.made:
            if not session.is_stopped:
                self.drop_cached(session)
                with contextlib.suppress(Exception):
                    session.client.release_session()


def refuse_global_view(*_: Any, **__: Any) -> None:
    raise Refused("every job in a shared session would see a global temporary view: make a plain temporary one")


def replace(owner: type, name: str, function: Any) -> None:
    setattr(owner, name, functools.wraps(getattr(owner, name))(function))
