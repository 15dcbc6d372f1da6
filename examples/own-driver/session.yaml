# A long-lived driver for the Cluster of ../notebook, for what Spark Connect lacks, such as RDDs:
#   kubectl exec -it notebook -- /opt/spark/bin/pyspark
# Any other such pod needs the same label, variables and volume, and the cluster's Spark and Python versions.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  # Lets the executors reach this driver in a namespace that denies traffic by default.
  labels: {tidepool.dev/client: shared}
spec:
  enableServiceLinks: false
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    runAsUser: 185
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: driver
      image: apache/spark:4.3.0
      command: [sleep, infinity]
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
  volumes:
    - {name: client, secret: {secretName: shared-client}}
