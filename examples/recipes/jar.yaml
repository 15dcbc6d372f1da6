# Calls the static method Tax.of, from a jar on the volume.
apiVersion: v1
kind: ConfigMap
metadata:
  name: jar
data:
  job.py: |
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.getOrCreate()
    print("Tax", spark.sql("select reflect('Tax', 'of', id) from range(100, 101)").first()[0])
---
apiVersion: tidepool.dev/v1alpha1
kind: Application
metadata:
  name: jar
spec:
  cluster: etl
  main: job.py
  files: {configMap: jar}
  jars: [/data/tax.jar]
