# The cluster for these recipes. Its workers and drivers have the claim `data`, and the variables of the Secret `s3`.
apiVersion: tidepool.dev/v1alpha1
kind: Cluster
metadata:
  name: etl
spec:
  image: apache/spark:4.3.0
  workerGroups:
    - name: default
      max: 20
  podTemplate:
    spec:
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
      containers:
        - name: spark
          volumeMounts: [{name: data, mountPath: /data}]
          envFrom: [{secretRef: {name: s3}}]
