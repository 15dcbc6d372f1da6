# beeline, over Spark Connect's JDBC driver. Any other JDBC client takes the same address.
#   kubectl logs beeline --follow
apiVersion: v1
kind: Pod
metadata:
  name: beeline
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 185
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: beeline
      image: apache/spark:4.3.0
      command: [/opt/spark/bin/beeline, --silent=true, --outputformat=csv2, -u, "jdbc:$(SPARK_REMOTE)", -e]
      args: ["SELECT count(*) AS orders FROM orders"]
      env:
        - {name: SPARK_CONNECT_BEELINE, value: "1"}
        # It has the cluster's address and its token.
        - name: SPARK_REMOTE
          valueFrom: {secretKeyRef: {name: lake-client, key: SPARK_REMOTE}}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
