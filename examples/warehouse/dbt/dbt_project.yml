# With dbt-spark and pyspark-client installed, and SPARK_REMOTE set, run `dbt build` in this folder.
name: shop
profile: lake
flags: {send_anonymous_usage_stats: false}
models:
  shop:
    +file_format: parquet
