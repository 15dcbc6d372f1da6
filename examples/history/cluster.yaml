# A cluster that keeps a week of its jobs' output and Spark UIs, on a volume of 10Gi.
#   tidepool ui etl
#   tidepool logs NAME
apiVersion: tidepool.dev/v1alpha1
kind: Cluster
metadata:
  name: etl
spec:
  image: apache/spark:4.3.0
  workerGroups:
    - name: default
      max: 20
  history: {}
  master: {sleepAfter: 30m}
