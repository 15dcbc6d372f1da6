"""Compares the results on standard input with DuckDB's for the same queries on the same files."""

import math
import sys
from decimal import Decimal
from pathlib import Path

import duckdb


def is_same(printed: str, expected: object) -> bool:
    # DuckDB divides decimals as floats, and Spark rounds an average to six places.
    if isinstance(expected, float):
        return math.isclose(float(printed), expected, rel_tol=1e-9, abs_tol=1e-6)
    if isinstance(expected, Decimal):
        return Decimal(printed) == expected
    return printed == ("NULL" if expected is None else str(expected))


for file in Path(sys.argv[2]).glob("*.parquet"):
    duckdb.read_parquet(str(file)).create_view(file.stem)
queries = duckdb.extract_statements(sys.argv[1])
results = sys.stdin.read().removesuffix("\n\n").split("\n\n")
assert len(queries) == len(results) == 22, f"there are {len(results)} results"
total = 0
for number, (query, result) in enumerate(zip(queries, results), 1):
    expected = duckdb.execute(query).fetchall()
    rows = [line.split("\t") for line in result.split("\n")[1:]]
    assert len(rows) == len(expected) > 0, f"query {number} has {len(rows)} rows, and not {len(expected)}"
    for row, right in zip(rows, expected):
        assert len(row) == len(right) and all(map(is_same, row, right)), f"query {number}: {row} is not {right}"
    total += len(rows)
print(f"22 results with {total} rows are DuckDB's")
