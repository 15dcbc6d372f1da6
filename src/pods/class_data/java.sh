#!/usr/bin/env bash
# Stands in for `java` wherever Spark starts a JVM, and gives each its archive.
folder=/var/lib/spark/classes jars=${SPARK_HOME:-/opt/spark}/jars
java=${TIDEPOOL_JAVA_HOME:+$TIDEPOOL_JAVA_HOME/bin/}java

# A master that has not answered in a second is not waited for.
download() {
    [[ ! -e $1 ]] || return 0
    (sleep 1 && kill $$) &
    exec 3<>"/dev/tcp/${TIDEPOOL_CLASS_DATA/:/\/}" && echo "${1##*/}" >&3 && read -r size <&3 && kill $! &&
        cat <&3 >"$1.part" && [[ $(stat -c %s "$1.part") == "$size" ]] && mv "$1.part" "$1"
}
fetch() {
    [[ -e $folder/$1 ]] || timeout "$2" flock -o "$folder/$1.lock" bash -c "$(declare -f download); download $folder/$1" &>/dev/null
}

# Libraries of SQL, MLlib and other cluster managers. A worker would only open each, to look for files that none has.
is_for_jobs() {
    case $1 in
    algebra_* | antlr* | arpack* | arrow-* | blas-* | breeze* | cats-* | datanucleus-* | datasketches-* | derby* | hive-* | icu4j-* | \
        janino-* | JLargeArrays-* | JTransforms-* | kubernetes-* | lapack-* | libfb303-* | libthrift-* | netty-codec-*quic-* | \
        orc-* | parquet-* | scala-compiler-* | spire* | vertx-* | spark-catalyst* | spark-connect* | spark-graphx* | spark-hive* | \
        spark-kubernetes* | spark-mllib* | spark-pipelines* | spark-repl* | spark-sql* | spark-streaming* | spark-yarn*) ;;
    *) return 1 ;;
    esac
}

# An archive is for one order of jars, and a wildcard's differs from node to node. No JVM uses one behind other entries.
in_order() {
    local entry entries jar named LC_ALL=C
    IFS=: read -ra entries <<<"$1"
    for entry in "${entries[@]}"; do
        if [[ $entry == "$jars/*" ]]; then
            named=$path:
            for jar in "$jars"/*.jar; do
                [[ $named != *":$jar:"* ]] || continue
                if [[ $archive == worker ]] && is_for_jobs "${jar##*/}"; then spared+=:$jar; else path+=:$jar; fi
            done
        elif [[ $path || $entry == "$jars"/* ]]; then
            path+=:$entry
        elif [[ -f $entry || $entry == *\* ]] || compgen -G "$entry/*" >/dev/null; then
            echo "Starting without a class-data archive, since $entry is ahead of Spark's jars on the class path" >&2
            return 1
        fi
    done
}

for main; do [[ $main != org.apache.spark.* ]] || break; done
archive='' path='' spared=''
case $main in
*.launcher.Main)
    case ${TIDEPOOL_CLASS_DATA:+$*} in
    *.deploy.worker.Worker\ *) (fetch worker 1 &) &>/dev/null ;;
    *.deploy.SparkSubmit\ *) (fetch job 4 &) &>/dev/null ;;
    esac
    launcher=("$jars"/spark-launcher_*.jar)
    [[ ! -f ${launcher[0]} ]] || set -- "${@/#"$jars/*"/${launcher[0]}}"
    exec "$java" -Xint "$@"
    ;;
*.Master) (nice -n 19 bash /etc/tidepool/archives.sh 9>&- &) ;;
*.Worker | -XX:SharedArchiveFile=worker)
    archive=worker patience=1
    # Only MLlib has a use for this module, and any incubator has Java check the whole graph of modules.
    for argument; do
        shift
        [[ $argument == --add-modules=jdk.incubator.vector ]] || set -- "$@" "$argument"
    done
    ;;
*.SparkSubmit | *.DriverWrapper | *.CoarseGrainedExecutorBackend) archive=job patience=4 ;;
esac
# Only a worker starts further JVMs of Spark's.
if [[ $archive != worker ]]; then
    JAVA_HOME=$TIDEPOOL_JAVA_HOME
    [[ $JAVA_HOME ]] || unset JAVA_HOME
fi
if [[ ! $TIDEPOOL_CLASS_DATA ]]; then
    in_order "$2" || exit
    set -- -cp "${path#:}" -Dtidepool.practice "${@:3}"
elif [[ $archive && $1 == -cp && "$* ${JAVA_TOOL_OPTIONS:-}" != *SharedArchiveFile* ]] && in_order "$2"; then
    # A plug-in may need any jar.
    settings=${spared:+"$(</etc/tidepool/spark.conf) ${SPARK_DAEMON_JAVA_OPTS:-} ${SPARK_WORKER_OPTS:-} ${JAVA_TOOL_OPTIONS:-}"}
    [[ ! $settings =~ [[:alnum:]]\.[[:upper:]]|-javaagent ]] || path+=$spared
    # Relocating the archive would copy all of it. Netty's events would start Flight Recorder, which no archive can hold.
    fetch $archive "$patience" && set -- -cp "${path#:}" -XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions \
        -XX:SharedArchiveFile=$folder/$archive -XX:+VerifySharedSpaces -XX:ArchiveRelocationMode=0 \
        -Dio.netty.jfr.enabled=false "${@:3}"
    # For its executors, once it has registered.
    [[ $archive == job ]] || (sleep 2 && fetch job 120 &)
fi
exec "$java" "$@"
