# Submitted in cluster mode from a pod set up as the quickstart says. The driver inherits the submitter's
# SPARK_LOCAL_HOSTNAME and cannot bind. Right: the master lists the driver as FINISHED.
apiVersion: tidepool.dev/v1alpha1
kind: Cluster
metadata: {name: etl}
spec:
  image: apache/spark:4.3.0
  workerGroups:
    - name: default
      max: 2
      cores: 1
      memory: 1Gi
      podTemplate: {spec: {containers: [{name: spark, resources: {requests: {cpu: 100m}}}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: driver}
spec:
  restartPolicy: Never
  enableServiceLinks: false
  containers:
    - name: driver
      image: apache/spark:4.3.0
      command:
        - bash
        - -c
        - |
          until timeout 1 bash -c ': </dev/tcp/etl-master/7077' 2>/dev/null; do sleep 0.5; done
          # Spark refuses its SQL shell by name in cluster mode, so RunJar starts it.
          jar=$(echo /opt/spark/jars/spark-hive-thriftserver_*.jar)
          exec /opt/spark/bin/spark-submit --deploy-mode cluster --conf spark.standalone.submit.waitAppCompletion=true \
            --conf spark.sql.catalogImplementation=in-memory --conf spark.sql.warehouse.dir=/tmp/warehouse \
            --class org.apache.hadoop.util.RunJar "file:$jar" "$jar" org.apache.spark.sql.hive.thriftserver.SparkSQLCLIDriver \
            -e 'select sum(id) from range(100)'
      env: [{name: SPARK_CONF_DIR, value: /etc/spark}, {name: SPARK_LOCAL_HOSTNAME, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
      volumeMounts: [{name: client, mountPath: /etc/spark}]
  volumes: [{name: client, secret: {secretName: etl-client}}]
