# Jupyter with no JVM. In a notebook, `SparkSession.builder.getOrCreate()` reaches the cluster.
#   kubectl port-forward notebook 8888
#   kubectl logs notebook    # has the address, with Jupyter's token
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: jupyter
      # For Python UDFs, this must be the Python of the cluster's image.
      image: python:3.10-slim
      command: [sh, -c, pip install --quiet --user jupyterlab pyspark-client==4.3.0 && exec python -m jupyterlab]
      workingDir: /tmp
      # SPARK_REMOTE, which has the cluster's address and its token.
      envFrom: [{secretRef: {name: shared-client}}]
      env:
        - {name: HOME, value: /tmp}
      resources:
        requests: {cpu: 100m, memory: 512Mi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
