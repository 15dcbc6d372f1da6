#!/bin/bash
# Behaves as the official images' entrypoint does. Only the two roles of Spark's own Kubernetes mode get an init
# process and a name for an unknown user. Any other command runs as it is.
set -e
case $1 in
driver)
    address=$SPARK_DRIVER_BIND_ADDRESS
    set -- "$SPARK_HOME/bin/spark-submit" --conf "spark.driver.bindAddress=$address" --deploy-mode client "${@:2}"
    ;;
executor)
    set -- "$JAVA_HOME/bin/java" "-Xms$SPARK_EXECUTOR_MEMORY" "-Xmx$SPARK_EXECUTOR_MEMORY"
    for name in "${!SPARK_JAVA_OPT_@}"; do set -- "$@" "${!name}"; done
    set -- "$@" -cp "${SPARK_CONF_DIR:-$SPARK_HOME/conf}:$SPARK_HOME/jars/*:$PWD" \
        org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend
    for pair in driver-url=DRIVER_URL executor-id=EXECUTOR_ID cores=EXECUTOR_CORES app-id=APPLICATION_ID \
        hostname=EXECUTOR_POD_IP resourceProfileId=RESOURCE_PROFILE_ID podName=EXECUTOR_POD_NAME; do
        name=SPARK_${pair#*=}
        set -- "$@" "--${pair%=*}" "${!name}"
    done
    ;;
*) exec "$@" ;;
esac
if ! whoami >/dev/null 2>&1; then
    export LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD=/tmp/passwd NSS_WRAPPER_GROUP=/etc/group
    echo "spark:x:$UID:${GROUPS[0]}::$SPARK_HOME:/bin/false" >$NSS_WRAPPER_PASSWD
fi
exec tini -s -- "$@"
