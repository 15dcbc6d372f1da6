# Writes Parquet to a volume, and reads it. The driver and the workers have it at the same path.
apiVersion: v1
kind: ConfigMap
metadata:
  name: volume
data:
  job.py: |
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.getOrCreate()
    spark.range(100).write.mode("overwrite").parquet("/data/numbers")
    print("Read", spark.read.parquet("/data/numbers").count(), "rows")
---
apiVersion: tidepool.dev/v1alpha1
kind: Application
metadata:
  name: volume
spec:
  cluster: etl
  main: job.py
  files: {configMap: volume}
