#!/usr/bin/env bash
# Makes the files that the command lines name, in the current directory, which has Show.java. It runs in Spark's image.
set -euo pipefail
mkdir -p conf data defaults libs mods native build/{classes,env/bin,env/lib/python3.11/site-packages}
echo app >conf/app.conf
echo a >data/a.txt
echo b >data/b.txt
echo spaced >'my file.txt'
printf '#!/bin/sh\necho hello\n' >run.sh && chmod +x run.sh
echo >mods/double.py
echo >mods/triple.py

printf '# A comment\nspark.job.a  from the file \nspark.job.b: caf\303\251\nspark.job.c=one \\\n  two\n' >job.properties
printf 'spark.job.b=from the extra file\nspark.job.d=extra\n' >extra.properties
printf 'spark.job.a=default\nspark.job.e=default\n' >defaults/spark-defaults.conf
cat >pod.yaml <<'YAML'
apiVersion: v1
kind: Pod
metadata:
  labels: {job-team: data}
spec:
  volumes: [{name: settings, configMap: {name: settings}}]
  containers:
    - name: main
      env: [{name: JOB_FROM, value: the template}]
      volumeMounts: [{name: settings, mountPath: /mnt/settings}]
YAML

# Makes the zip archive $1, with one file of the name $2.
zip_of() {
    echo "# $2" >"build/$2"
    jar --create --no-manifest --file "$1" -C build "$2"
}
zip_of lib.zip zipped.py
zip_of lib.egg egg.py
zip_of lib-1-py3-none-any.whl wheeled.py
zip_of libs/pg.jar pg.txt
zip_of libs/extra.jar extra.txt
jar --create --no-manifest --file data.zip -C data .
tar --create --file data.tar -C data a.txt b.txt
tar --create --gzip --file data.tar.gz -C data .

ln -s /usr/bin/python3 build/env/bin/python
echo 'home = /usr/bin' >build/env/pyvenv.cfg
echo >build/env/lib/python3.11/site-packages/rates.py
tar --create --gzip --file env.tgz -C build/env .

javac -proc:none -cp "$SPARK_HOME/jars/*" -d build/classes Show.java
jar --create --file show.jar --main-class Show -C build/classes .
jar --create --file bare.jar -C build/classes .
# shellcheck disable=SC2016 # The dollar sign is part of a class's name.
echo 'Premain-Class: Show$Agent' >build/manifest
jar --create --file agent.jar --manifest build/manifest -C build/classes .

# Publishes org.example:$1:1 in a Maven repository, with the dependencies $2.
publish() {
    mkdir -p "maven/org/example/$1/1"
    zip_of "maven/org/example/$1/1/$1-1.jar" "$1.txt"
    echo "<project><modelVersion>4.0.0</modelVersion><groupId>org.example</groupId><artifactId>$1</artifactId>
        <version>1</version><dependencies>$2</dependencies></project>" >"maven/org/example/$1/1/$1-1.pom"
}
publish rates ''
publish tax '<dependency><groupId>org.example</groupId><artifactId>rates</artifactId><version>1</version></dependency>'
