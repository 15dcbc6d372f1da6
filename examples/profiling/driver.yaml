# A client-mode driver that brings the agent along, for the cluster in ../cluster.yaml. It hashes for five minutes.
#   tidepool top
#   tidepool profile --app ID
apiVersion: v1
kind: ConfigMap
metadata:
  name: hashes
data:
  hashes.py: |
    import time
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.appName("hashes").getOrCreate()
    end = time.time() + 300
    while time.time() < end:
        spark.range(2_000_000, numPartitions=4).selectExpr("max(sha2(string(id), 512))").show()
    spark.stop()
---
apiVersion: batch/v1
kind: Job
metadata:
  name: hashes
spec:
  template:
    metadata:
      labels:
        tidepool.dev/client: quickstart
        # The chart's PodMonitor scrapes pods with this label.
        tidepool.dev/agent: "true"
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      # The agent must see the JVM, and be the same user and group.
      shareProcessNamespace: true
      securityContext: {runAsUser: 185, runAsGroup: 185, runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: agent
          # Change this to the image that you installed the chart with.
          image: localhost/tidepool:dev
          command: [/usr/local/bin/tidepool-agent]
          # A sidecar: it ends with the driver, so that the Job can complete.
          restartPolicy: Always
          # `tidepool` finds agents by this name.
          ports: [{name: jvm-metrics, containerPort: 9405}]
          resources:
            requests: {cpu: 5m, memory: 16Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      containers:
        - name: driver
          image: apache/spark:4.3.0
          command: [/opt/spark/bin/spark-submit, /job/hashes.py]
          env:
            # Profiles and dumps need it; metrics do not.
            - {name: JAVA_TOOL_OPTIONS, value: -XX:+EnableDynamicAgentLoading -XX:+StartAttachListener}
            - {name: SPARK_CONF_DIR, value: /etc/spark}
            - {name: SPARK_LOCAL_HOSTNAME, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          resources:
            requests: {cpu: 200m, memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: settings, mountPath: /etc/spark}
            - {name: script, mountPath: /job}
      volumes:
        - {name: settings, secret: {secretName: quickstart-client}}
        - {name: script, configMap: {name: hashes}}
