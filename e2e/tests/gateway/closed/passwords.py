"""Checks that each password has arrived, and prints none. With `wait` it then stays, and otherwise it fails."""

import os
import sys
import time

from pyspark import SparkFiles
from pyspark.sql import SparkSession

# In two parts, or this file would have the marker.
MARKER = "ZQ" + "ZQ"
# Kubernetes would change each of these dollars, were they in the pod's spec.
WHOLE = MARKER + "$$$(POD_IP)"

spark = SparkSession.builder.getOrCreate()
context = spark.sparkContext


def on_executor(_: int) -> list[str]:
    with open(SparkFiles.get("key.json")) as file:
        return [file.read(), os.environ["DB_PASSWORD"]]


found = [spark.conf.get("spark.hadoop.fs.s3a.secret.key"), sys.argv[2], *context.range(1, numSlices=1).flatMap(on_executor).collect()]
if sys.argv[-1] != "wait":
    found += [
        spark.conf.get("spark.db.url"),
        os.environ["API_TOKEN"],
        context._jvm.System.getProperty("db.pwd"),
        spark.sql("select java_method('java.lang.System', 'getProperty', concat('db.p', char(119 + id), 'd')) from range(1)").first()[0],
        sys.argv[3],
        __import__("module").QUERY,
    ]
print("ARRIVED", [WHOLE in value for value in found].count(True), context.applicationId, flush=True)
if sys.argv[-1] == "wait":
    time.sleep(3600)
# The exception quotes the URL.
context._jvm.java.sql.DriverManager.getConnection(sys.argv[3].removeprefix("--url="))
