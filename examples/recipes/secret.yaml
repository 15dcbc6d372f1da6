# A secret that only this job's driver and executors are given.
#   kubectl create secret generic db --from-literal=password=…
apiVersion: v1
kind: ConfigMap
metadata:
  name: secret
data:
  job.py: |
    import os
    from pyspark.sql import SparkSession

    tasks = SparkSession.builder.getOrCreate().sparkContext.range(1, numSlices=1)
    print("The executor has", tasks.map(lambda _: len(os.environ["DB_PASSWORD"])).first(), "characters")
---
apiVersion: tidepool.dev/v1alpha1
kind: Application
metadata:
  name: secret
spec:
  cluster: etl
  main: job.py
  files: {configMap: secret, secret: db}
  sparkConf:
    spark.executorEnv.DB_PASSWORD: ${secret:password}
