# Executors write objects to S3 and read them, with a Python package that the image lacks.
#   pip install --target packages boto3 && tar -C packages -czf /data/packages.tar.gz .
apiVersion: v1
kind: ConfigMap
metadata:
  name: s3
data:
  job.py: |
    import sys
    from typing import Any
    from pyspark.sql import SparkSession

    bucket = sys.argv[1]

    def s3() -> Any:
        import boto3
        return boto3.client("s3")

    spark = SparkSession.builder.getOrCreate()
    keys = spark.sparkContext.parallelize(["a", "b"])
    keys.foreach(lambda key: s3().put_object(Bucket=bucket, Key=key, Body=key * 3))
    print("Read", keys.map(lambda key: s3().get_object(Bucket=bucket, Key=key)["Body"].read()).collect())
---
apiVersion: tidepool.dev/v1alpha1
kind: Application
metadata:
  name: s3
spec:
  cluster: etl
  main: job.py
  files: {configMap: s3}
  arguments: [reports]
  sparkConf:
    spark.archives: /data/packages.tar.gz#packages
    spark.executorEnv.PYTHONPATH: packages
