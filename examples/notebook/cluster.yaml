# A cluster for interactive sessions, which live for days and work for minutes.
apiVersion: tidepool.dev/v1alpha1
kind: Cluster
metadata:
  name: shared
spec:
  image: apache/spark:4.3.0
  # The server starts on the first call to sc://shared-connect:15002, and goes an hour after the last.
  connect: {enabled: true, idleTimeout: 1h}
  # tidepool ui shared
  ui: {enabled: true}
  master:
    # Sessions then survive the loss of the master's pod.
    storage: {size: 1Gi}
    # Half an hour after the server has gone, only the gateway is left.
    sleepAfter: 30m
  workerGroups:
    - name: default
      max: 10
      cores: 4
      memory: 8Gi
  autoscaler:
    # People pause between cells; do not make them wait for workers each time.
    window: 5m
  client:
    sparkConf:
      # No one driver takes the whole cluster. Connect's sessions share one.
      spark.dynamicAllocation.maxExecutors: 8
