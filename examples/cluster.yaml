# A cluster that fits on a laptop. It runs no workers until a job asks for some.
apiVersion: tidepool.dev/v1alpha1
kind: Cluster
metadata:
  name: quickstart
spec:
  image: apache/spark:4.3.0
  workerGroups:
    - name: default
      max: 3
      cores: 1
      memory: 1Gi
      # Requests a fraction of the core that it offers, so that two are enough. Leave this out in production.
      podTemplate:
        spec:
          containers:
            - name: spark
              resources:
                requests: {cpu: 200m}
  autoscaler:
    window: 10s
