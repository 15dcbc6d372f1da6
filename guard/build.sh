#!/usr/bin/env bash
# Builds the guard. It needs only JDK 17: `signatures/` declares the few parts of Spark and Hadoop that the guard is
# compiled against, and stays out of the jar. The same sources give the same jar, which is committed, so that building
# the operator needs no JDK.
#
#   build.sh FOLDER
#
# Drivers load guard.jar. Masters and workers load filter.jar, which has only the filter for Spark's pages: a worker
# passes its class path on to executors, which must get the rest from their own driver. Only a Cluster with a warehouse
# is given metastore.jar.
set -euo pipefail

folder=$(realpath -m "${1:?usage: build.sh FOLDER}")
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# Spark 3.5 still runs on Java 8.
javac --release 8 -Xlint:all,-options -Werror -g:source,lines -sourcepath signatures -implicit:none -d "$work/jar" \
    dev/tidepool/guard/*.java
# Left to itself, `jar` would record the JDK's version, the time, and the order of the directory's entries.
printf 'Created-By: guard/build.sh\nPremain-Class: dev.tidepool.guard.Agent\n' >"$work/manifest"
cd "$work/jar"
LC_ALL=C
pack() { jar --create --date 2000-01-01T00:00:00Z --file "$work/$1" "${@:2}"; }
classes=dev/tidepool/guard
server=("$classes"/Metastore{,Database,Database\$Fault}.class)
pack metastore.jar --no-manifest "${server[@]}" "$classes"/{Lines,Threads}.class
rm "${server[@]}"
pack guard.jar --manifest "$work/manifest" "$classes"/*.class
pack filter.jar --no-manifest "$classes/KeyFilter.class"
install -D -m 644 --target-directory "$folder" "$work"/*.jar
