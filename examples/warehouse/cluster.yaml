# A cluster whose jobs, notebooks, dbt and JDBC clients share their tables and their Python packages.
apiVersion: tidepool.dev/v1alpha1
kind: Cluster
metadata:
  name: lake
spec:
  image: apache/spark:4.3.0
  # The tables go on a ReadWriteMany claim of the default class. docs/tables.md has the other places.
  warehouse: {}
  python: {requirements: [pandas<3, pyarrow]}
  connect: {enabled: true}
  master: {sleepAfter: 30m}
  workerGroups:
    - name: default
      max: 10
      cores: 4
      memory: 8Gi
