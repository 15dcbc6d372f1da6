"""Runs a file of SQL, and prints what the guard's `SqlJob` prints. That class splits the file, in the server."""

from __future__ import annotations

from base64 import b64decode, b64encode
from decimal import Decimal

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from .plan import Refused

ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


class StatementFailed(Exception):
    pass


def run(path: str, arguments: list[str]) -> None:
    parameters = dict(argument.split("=", 1) for argument in arguments)
    spark = SparkSession.builder.getOrCreate()
    for entry in outline(spark, read(path), list(parameters)):
        line, text, *markers = entry.split()
        try:
            show(spark.sql(b64decode(text).decode(), {name: parameters[name] for name in markers} or None))
        except (PySparkException, Refused) as error:
            cause = str(error).strip().partition("\n\nJVM stacktrace")[0]
            raise StatementFailed(f"the statement at {path}, line {line} failed: {cause}") from None


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError:
        raise Refused(f"{path} is not in UTF-8: save it in that encoding") from None


def outline(spark: SparkSession, script: str, names: list[str]) -> list[str]:
    """The server works out a query of VALUES by itself, with no executor. The operator has checked the names."""
    row = f"'{b64encode(script.encode()).decode()}', '{' '.join(names)}'"
    call = "java_method('dev.tidepool.guard.SqlJob', 'outline', col1, col2)"
    answer: str = spark.sql(f"SELECT {call} FROM VALUES ({row})").collect()[0][0]
    if answer.startswith("!"):
        raise Refused(answer[1:])
    return answer.splitlines()


def show(result: DataFrame) -> None:
    columns = result.dtypes
    if not columns:
        return
    names = [f"c{index}" for index in range(len(columns))]
    texts = [f"{as_text(name, kind)} AS {name}" for name, (_, kind) in zip(names, columns)]
    rows = result.toDF(*names).selectExpr(*texts).collect()
    lines = ("\t".join(map(cell, row)) for row in [[name for name, _ in columns], *rows])
    print("\n".join(lines), end="\n\n")


def as_text(column: str, kind: str) -> str:
    if kind.startswith("decimal"):
        return column
    return f"hex({column})" if kind == "binary" else f"CAST({column} AS STRING)"


def cell(value: str | Decimal | None) -> str:
    if value is None:
        return "NULL"
    return format(value, "f") if isinstance(value, Decimal) else value.translate(ESCAPES)
