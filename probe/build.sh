#!/usr/bin/env bash
# Builds the probe, unless JAR is newer than its sources. It needs a JDK and Debian's libasm-java.
#
#   build.sh JAR
set -euo pipefail

jar=$(realpath -m "${1:?usage: build.sh JAR}")
cd "$(dirname "$0")"
[[ ! -f $jar || $(find . -newer "$jar" -print -quit) ]] || exit 0
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

asm=(/usr/share/java/asm{,-commons}.jar)
# Joining strings by invokedynamic would have the JVM spin classes for each place that does.
javac --release 11 -Xlint:all,-path -Werror -XDstringConcat=inline -cp "${asm[0]}:${asm[1]}" -d "$work/jar" \
    dev/tidepool/probe/*.java
cd "$work/jar"
mkdir -p isolated/dev/tidepool/probe
mv dev/tidepool/probe/Weaver* isolated/dev/tidepool/probe
for each in "${asm[@]}"; do (cd isolated && jar --extract --file "$each" org); done
cp /usr/share/doc/libasm-java/copyright isolated/LICENSE
printf 'Agent-Class: dev.tidepool.probe.Probe\nCan-Retransform-Classes: true\n' >../manifest
jar --create --file ../probe.jar --manifest ../manifest .
install -D -m 644 ../probe.jar "$jar"
