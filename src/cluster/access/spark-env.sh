# shellcheck shell=bash
# Spark's launcher reads this with its own arguments. A driver in cluster mode inherits its submitter's environment,
# so what is true only of the submitter's pod is taken out of that.
tidepool_deploy_mode() {
    local mode file
    mode=$(sed -n 's/^spark.submit.deployMode=//p' "$SPARK_CONF_DIR/spark-defaults.conf" 2>/dev/null)
    mode=${mode:-${DEPLOY_MODE:-}}
    while shift; do
        case ${1:-} in
        --deploy-mode=*) mode=${1#*=} && break ;;
        --deploy-mode) mode=${2:-} && break ;;
        --conf=spark.submit.deployMode=*) mode=${1##*=} ;;
        --conf | -c) shift && [[ ${1:-} == spark.submit.deployMode=* ]] && mode=${1#*=} ;;
        --properties-file=*) file=${1#*=} ;;
        --properties-file) shift && file=${1:-} ;;
        --*=* | --supervise | --verbose | -v | --load-spark-defaults) ;;
        -*) shift ;;
        *) break ;;
        esac
    done
    if [[ ! $mode && -f ${file:-} ]]; then
        mode=$(sed -nE 's/^\s*spark.submit.deployMode[ \t=:]+(\w+).*/\1/p' "$file" | tail -n 1)
    fi
    echo "$mode"
}
tidepool_guard=$SPARK_CONF_DIR/guard.jar
if [[ -f $tidepool_guard.base64 ]]; then
    tidepool_guard=$(mktemp -d)/guard.jar
    base64 -d "$SPARK_CONF_DIR/guard.jar.base64" >"$tidepool_guard"
fi
if [[ $(tidepool_deploy_mode "$@") == cluster ]]; then
    PATH=${JAVA_HOME:+$JAVA_HOME/bin:}$PATH
    if grep -qs '^spark.tidepool.wake.gateway' "$SPARK_CONF_DIR/spark-defaults.conf"; then
        java -cp "$tidepool_guard" dev.tidepool.guard.MasterAlarm "$SPARK_CONF_DIR/spark-defaults.conf"
    fi
    unset JAVA_HOME SPARK_LOCAL_DIRS SPARK_LOCAL_HOSTNAME SPARK_LOCAL_IP
    # A worker gives such a driver the secret as a variable, and drops the setting, without which Spark does not start.
    export _JAVA_OPTIONS="${_JAVA_OPTIONS:+$_JAVA_OPTIONS }-Dspark.authenticate.secret=in-the-environment"
    # Spark 4.3 would not pass that variable on.
    SPARK_SUBMIT_OPTS="-Dspark.standalone.submit.filterEnvironment=false ${SPARK_SUBMIT_OPTS:-}"
elif [[ -f $tidepool_guard ]]; then
    # It wakes the master, fails a write to a path that the driver and the workers do not share, and closes the driver's pages.
    SPARK_SUBMIT_OPTS="\"-javaagent:$tidepool_guard\" ${SPARK_SUBMIT_OPTS:-}"
fi
unset tidepool_guard
unset -f tidepool_deploy_mode
