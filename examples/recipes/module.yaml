# A Python module that the executors import too.
apiVersion: v1
kind: ConfigMap
metadata:
  name: module
data:
  prices.py: |
    def gross(net: int) -> int:
        return net * 120 // 100
  job.py: |
    import prices
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.getOrCreate()
    print("Gross", spark.sparkContext.parallelize([100, 200]).map(prices.gross).sum())
---
apiVersion: tidepool.dev/v1alpha1
kind: Application
metadata:
  name: module
spec:
  cluster: etl
  main: job.py
  files: {configMap: module}
  pyFiles: [prices.py]
