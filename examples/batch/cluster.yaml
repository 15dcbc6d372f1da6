# A cluster for scheduled jobs.
apiVersion: tidepool.dev/v1alpha1
kind: Cluster
metadata:
  name: etl
spec:
  image: apache/spark:4.3.0
  # Between jobs that are further apart than this, no JVM runs.
  master: {sleepAfter: 30m}
  workerGroups:
    - name: default
      max: 20
      cores: 4
      memory: 8Gi
