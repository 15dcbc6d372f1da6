"""Ends as its argument says."""

import os
import sys
import time
from pathlib import Path


def read_inputs(_: int = 0) -> list[str]:
    return [Path("/data/rows.txt").read_text(), os.environ["DB_USER"]]


if __name__ == "__main__":
    print("STARTED", sys.argv[1], flush=True)
    if sys.argv[1] == "hangs":
        time.sleep(3600)
    if sys.argv[1] == "swells":
        kept = [b"x" * (64 << 20) for _ in range(64)]

    from pyspark import SparkContext

    divisor = int(sys.argv[1] == "works")
    print("SUM", SparkContext().range(10, numSlices=1).map(lambda n: n // divisor).sum())
    print("DRIVER READS", *read_inputs())
    print("EXECUTOR READS", *SparkContext.getOrCreate().range(1, numSlices=1).map(read_inputs).first())
