# A driver pod of your own, with its output and event log kept by the cluster in cluster.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: own
data:
  sum.py: |
    from pyspark import SparkContext
    print("The sum is", SparkContext().range(100).sum())
---
apiVersion: v1
kind: Pod
metadata:
  name: own
  labels: {tidepool.dev/client: etl}
spec:
  restartPolicy: Never
  enableServiceLinks: false
  securityContext: {runAsUser: 185, runAsGroup: 185}
  initContainers:
    # A sidecar, which Kubernetes ends after the driver.
    - name: agent
      image: localhost/tidepool:dev # The operator's image.
      restartPolicy: Always
      command: [tidepool, agent, "--driver=$(UID)", --driver-name=own, --driver-dir=/kept]
      # If you want no file of `kept` afterwards, add --driver-dir-is-scratch, and the agent erases what it has shipped.
      env:
        - {name: UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
        - {name: TIDEPOOL_ARCHIVE, valueFrom: {secretKeyRef: {name: etl-client, key: archive}}}
      volumeMounts:
        - {name: kept, mountPath: /kept}
  containers:
    - name: driver
      image: apache/spark:4.3.0
      command:
        - bash
        - -c
        - |
          /opt/spark/bin/spark-submit --conf spark.eventLog.enabled=true --conf spark.eventLog.dir=/kept \
            --conf spark.eventLog.compress=false --conf spark.eventLog.rolling.enabled=false \
            /job/sum.py 2>&1 | tee /kept/output
          code=${PIPESTATUS[0]}; echo $code >/kept/end; exit $code
      env:
        - {name: SPARK_CONF_DIR, value: /etc/spark}
        - {name: SPARK_LOCAL_HOSTNAME, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      volumeMounts:
        - {name: client, mountPath: /etc/spark}
        - {name: job, mountPath: /job}
        - {name: kept, mountPath: /kept}
  volumes:
    - {name: client, secret: {secretName: etl-client}}
    - {name: job, configMap: {name: own}}
    - {name: kept, emptyDir: {}}
