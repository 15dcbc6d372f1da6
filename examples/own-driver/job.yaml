# A driver pod of your own, for the cluster in ../batch/cluster.yaml. An Application does all of this for you.
# It passes the restricted Pod Security Standard.
apiVersion: v1
kind: ConfigMap
metadata:
  name: report
data:
  report.py: |
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.appName("report").getOrCreate()

    orders = spark.sparkContext.range(1_000_000, numSlices=8).map(lambda order: (order % 3, order))
    print("Totals:", sorted(orders.reduceByKey(lambda a, b: a + b).collect()))
    spark.stop()
---
apiVersion: batch/v1
kind: Job
metadata:
  name: report
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      # Lets the executors reach this driver in a namespace that denies traffic by default.
      labels: {tidepool.dev/client: etl}
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 185
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: driver
          image: apache/spark:4.3.0
          command: [/opt/spark/bin/spark-submit, /job/report.py]
          env:
            - {name: SPARK_CONF_DIR, value: /etc/spark}
            - name: SPARK_LOCAL_HOSTNAME
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          resources:
            requests: {cpu: 250m, memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: client, mountPath: /etc/spark}
            - {name: job, mountPath: /job}
      volumes:
        # It has the cluster's address, its settings and its credentials.
        - {name: client, secret: {secretName: etl-client}}
        - {name: job, configMap: {name: report}}
