# What Spark's own Kubernetes mode makes of cases.yaml. `make commands-answers` writes this file.
archives:
  command: spark-submit --archives data.zip,data.tar.gz#gzipped,data.tar#plain show.py
  seen:
  - driver SparkFiles data.zip/ has a.txt b.txt
  - driver SparkFiles gzipped/ has a.txt b.txt
  - driver SparkFiles plain/ has a.txt b.txt
  - driver file data.zip/ has a.txt b.txt
  - driver file gzipped/ has a.txt b.txt
  - driver file plain/ has a.txt b.txt
  - executor SparkFiles data.zip/ has a.txt b.txt
  - executor SparkFiles gzipped/ has a.txt b.txt
  - executor SparkFiles plain/ has a.txt b.txt
  - executor file data.zip/ has a.txt b.txt
  - executor file gzipped/ has a.txt b.txt
  - executor file plain/ has a.txt b.txt
  - pod requests 1433 MiB
archives-by-url:
  command: spark-submit --archives $WEB/data.tar.gz#data show.jar
  seen:
  - driver file data/ has a.txt b.txt
  - executor file data/ has a.txt b.txt
  - pod requests 1408 MiB
archives-in-the-image:
  command: spark-submit --archives local:///opt/app/data.zip#data show.py
  seen:
  - driver file data/ has a.txt b.txt
  - pod requests 1433 MiB
arguments:
  command: spark-submit show.py 'two words' '' --conf -x '$HOME' '$(id)' ü
  seen:
  - driver argument 0 <two words>
  - driver argument 1 <>
  - driver argument 2 <--conf>
  - driver argument 3 <-x>
  - driver argument 4 <$HOME>
  - driver argument 5 <$(id)>
  - driver argument 6 <ü>
  - pod requests 1433 MiB
class:
  command: spark-submit --deploy-mode cluster --class Show bare.jar
  seen:
  - pod requests 1408 MiB
class-path-in-the-image:
  command: spark-submit --driver-class-path /opt/app/libs/pg.jar --driver-library-path /opt/app/native show.jar
  seen:
  - driver library path has /opt/app/native
  - driver resource pg.txt
  - driver resource pg.txt on the JVM's class path
  - pod requests 1408 MiB
class-path-uploaded:
  command: spark-submit --driver-class-path libs/pg.jar --jars libs/pg.jar show.jar
  seen:
  - driver file pg.jar
  - driver resource pg.txt
  - executor file pg.jar
  - executor resource pg.txt
  - pod requests 1408 MiB
conf:
  command: spark-submit -c spark.job.a=1 --conf=spark.job.b=x=y --conf spark.job.c= --conf spark.job.a=2 --verbose show.jar
  seen:
  - driver setting spark.job.a=2
  - driver setting spark.job.b=x=y
  - driver setting spark.job.c=
  - executor setting spark.job.a=2
  - executor setting spark.job.b=x=y
  - executor setting spark.job.c=
  - pod requests 1408 MiB
default-class-path:
  command: spark-submit --driver-default-class-path /opt/app/libs/extra.jar show.jar
  seen:
  - driver resource extra.txt
  - driver resource extra.txt on the JVM's class path
  - pod requests 1408 MiB
executors-secrets:
  command: spark-submit --conf spark.kubernetes.executor.secrets.db=/mnt/db show.py
  seen:
  - executor mounted db/ has login
  - pod requests 1433 MiB
extra-properties-file:
  command: spark-submit --properties-file job.properties --extra-properties-file extra.properties show.jar
  seen:
  - driver setting spark.job.a=from the file
  - driver setting spark.job.b=from the extra file
  - driver setting spark.job.c=one two
  - driver setting spark.job.d=extra
  - executor setting spark.job.a=from the file
  - executor setting spark.job.b=from the extra file
  - executor setting spark.job.c=one two
  - executor setting spark.job.d=extra
  - pod requests 1408 MiB
files:
  command: spark-submit --files conf/app.conf,data/a.txt,run.sh show.py
  seen:
  - driver SparkFiles a.txt says a
  - driver SparkFiles app.conf says app
  - driver SparkFiles run.sh
  - driver file a.txt says a
  - driver file app.conf says app
  - driver file run.sh
  - executor SparkFiles a.txt says a
  - executor SparkFiles app.conf says app
  - executor SparkFiles run.sh
  - executor file a.txt says a
  - executor file app.conf says app
  - executor file run.sh
  - executor run.sh prints hello
  - pod requests 1433 MiB
files-as-a-setting:
  command: spark-submit --conf spark.files=conf/app.conf --conf spark.jars=libs/pg.jar show.jar
  seen:
  - driver file app.conf says app
  - driver file pg.jar
  - driver resource app.conf
  - driver resource pg.txt
  - executor file app.conf says app
  - executor file pg.jar
  - executor resource app.conf
  - executor resource app.conf on the JVM's class path
  - executor resource pg.txt
  - pod requests 1408 MiB
files-as-resources:
  command: spark-submit --files conf/app.conf,data/a.txt show.jar
  seen:
  - driver file a.txt says a
  - driver file app.conf says app
  - driver resource a.txt
  - driver resource app.conf
  - executor file a.txt says a
  - executor file app.conf says app
  - executor resource a.txt
  - executor resource a.txt on the JVM's class path
  - executor resource app.conf
  - executor resource app.conf on the JVM's class path
  - pod requests 1408 MiB
files-by-full-path:
  command: spark-submit --files $HERE/conf/app.conf,file://$HERE/data/a.txt,file:$HERE/data/b.txt show.jar
  seen:
  - driver file a.txt says a
  - driver file app.conf says app
  - driver file b.txt says b
  - driver resource a.txt
  - driver resource app.conf
  - executor file a.txt says a
  - executor file app.conf says app
  - executor file b.txt says b
  - executor resource a.txt
  - executor resource a.txt on the JVM's class path
  - executor resource app.conf
  - executor resource app.conf on the JVM's class path
  - pod requests 1408 MiB
files-by-pattern:
  command: spark-submit --files 'data/*.txt,conf/*.conf' show.jar
  seen:
  - driver file a.txt says a
  - driver file app.conf says app
  - driver file b.txt says b
  - driver resource a.txt
  - driver resource app.conf
  - executor file a.txt says a
  - executor file app.conf says app
  - executor file b.txt says b
  - executor resource a.txt
  - executor resource a.txt on the JVM's class path
  - executor resource app.conf
  - executor resource app.conf on the JVM's class path
  - pod requests 1408 MiB
files-by-url:
  command: spark-submit --files $WEB/conf/app.conf,$WEB/run.sh show.py
  seen:
  - driver SparkFiles app.conf says app
  - driver SparkFiles run.sh
  - driver file app.conf says app
  - driver file run.sh
  - executor SparkFiles app.conf says app
  - executor SparkFiles run.sh
  - executor file app.conf says app
  - executor file run.sh
  - executor run.sh prints hello
  - pod requests 1433 MiB
files-in-the-image:
  command: spark-submit --files local:///opt/app/conf/app.conf,local:///opt/app/run.sh show.py
  seen:
  - driver SparkFiles app.conf says app
  - driver SparkFiles run.sh
  - driver file app.conf says app
  - driver file run.sh
  - driver run.sh prints hello
  - executor SparkFiles app.conf says app
  - executor SparkFiles run.sh
  - executor file app.conf says app
  - executor file run.sh
  - executor run.sh prints hello
  - pod requests 1433 MiB
files-through-hadoop:
  command: spark-submit $LAKE --files 'viewfs://lake/app/data/*.txt' show.jar
  seen:
  - driver file a.txt says a
  - driver file b.txt says b
  - driver resource a.txt
  - executor file a.txt says a
  - executor file b.txt says b
  - executor resource a.txt
  - executor resource a.txt on the JVM's class path
  - pod requests 1408 MiB
files-under-an-alias:
  command: spark-submit --files conf/app.conf#other.conf show.py
  seen:
  - driver SparkFiles app.conf says app
  - driver file app.conf says app
  - executor SparkFiles app.conf says app
  - executor file app.conf says app
  - pod requests 1433 MiB
files-with-a-space:
  command: spark-submit --files file://$HERE/my%20file.txt show.py
  seen:
  - it fails
jar:
  command: spark-submit show.jar a b
  seen:
  - driver argument 0 <a>
  - driver argument 1 <b>
  - pod requests 1408 MiB
jars:
  command: spark-submit --jars libs/pg.jar,libs/extra.jar show.jar
  seen:
  - driver file extra.jar
  - driver file pg.jar
  - driver resource extra.txt
  - driver resource pg.txt
  - executor file extra.jar
  - executor file pg.jar
  - executor resource extra.txt
  - executor resource pg.txt
  - pod requests 1408 MiB
jars-by-pattern:
  command: spark-submit --jars 'libs/*.jar' show.jar
  seen:
  - driver file extra.jar
  - driver file pg.jar
  - driver resource extra.txt
  - driver resource pg.txt
  - executor file extra.jar
  - executor file pg.jar
  - executor resource extra.txt
  - executor resource pg.txt
  - pod requests 1408 MiB
jars-by-url:
  command: spark-submit --jars $WEB/libs/pg.jar show.jar
  seen:
  - driver file pg.jar
  - driver resource pg.txt
  - executor file pg.jar
  - executor resource pg.txt
  - pod requests 1408 MiB
jars-in-the-image:
  command: spark-submit --jars local:///opt/app/libs/pg.jar show.jar
  seen:
  - driver file pg.jar
  - driver resource pg.txt
  - executor file pg.jar
  - executor resource pg.txt
  - pod requests 1408 MiB
java-agent-by-url:
  command: spark-submit --files $WEB/agent.jar --driver-java-options -javaagent:agent.jar=loaded show.jar
  seen:
  - it fails
java-options:
  command: spark-submit --files conf/app.conf --driver-java-options '-Djob.a="one two" -Djob.file=app.conf' --conf spark.executor.extraJavaOptions=-Djob.file=app.conf show.jar
  seen:
  - driver file app.conf says app
  - driver property job.a=one two
  - driver property job.file names app.conf says app
  - driver resource app.conf
  - executor file app.conf says app
  - executor property job.file names app.conf says app
  - executor resource app.conf
  - executor resource app.conf on the JVM's class path
  - pod requests 1408 MiB
java-options-with-a-path:
  command: spark-submit --files conf/app.conf --driver-java-options -Djob.file=file://$HERE/conf/app.conf show.jar
  seen:
  - driver file app.conf says app
  - driver property job.file names nothing
  - driver resource app.conf
  - executor file app.conf says app
  - executor resource app.conf
  - executor resource app.conf on the JVM's class path
  - pod requests 1408 MiB
keytab:
  command: spark-submit --keytab conf/app.conf --principal alice show.jar
  seen:
  - pod requests 1408 MiB
least-overhead:
  command: spark-submit --conf spark.driver.minMemoryOverhead=600m --conf spark.kubernetes.memoryOverheadFactor=0.2 show.py
  seen:
  - pod requests 1624 MiB
load-spark-defaults:
  command: SPARK_CONF_DIR=$HERE/defaults spark-submit --load-spark-defaults --properties-file job.properties show.jar
  seen:
  - driver setting spark.job.a=from the file
  - driver setting spark.job.b=café
  - driver setting spark.job.c=one two
  - driver setting spark.job.e=default
  - executor setting spark.job.a=from the file
  - executor setting spark.job.b=café
  - executor setting spark.job.c=one two
  - executor setting spark.job.e=default
  - pod requests 1408 MiB
main-among-the-jars:
  command: spark-submit --jars bare.jar --class Show spark-internal
  seen:
  - pod requests 1408 MiB
main-by-url:
  command: spark-submit $WEB/show.jar
  seen:
  - pod requests 1408 MiB
main-in-the-image:
  command: spark-submit local:///opt/app/show.py
  seen:
  - pod requests 1433 MiB
modules:
  command: spark-submit --py-files mods/double.py,lib.zip,lib.egg show.py
  seen:
  - driver SparkFiles double.py
  - driver SparkFiles lib.egg
  - driver SparkFiles lib.zip
  - driver file double.py
  - driver file lib.egg
  - driver file lib.zip
  - driver module double
  - driver module egg
  - driver module zipped
  - executor SparkFiles double.py
  - executor SparkFiles lib.egg
  - executor SparkFiles lib.zip
  - executor file double.py
  - executor file lib.egg
  - executor file lib.zip
  - executor module double
  - executor module egg
  - executor module zipped
  - pod requests 1433 MiB
modules-by-pattern:
  command: spark-submit --py-files 'mods/*.py' show.py
  seen:
  - driver SparkFiles double.py
  - driver SparkFiles triple.py
  - driver file double.py
  - driver file triple.py
  - driver module double
  - driver module triple
  - executor SparkFiles double.py
  - executor SparkFiles triple.py
  - executor file double.py
  - executor file triple.py
  - executor module double
  - executor module triple
  - pod requests 1433 MiB
modules-by-url:
  command: spark-submit --py-files $WEB/lib.zip,$WEB/mods/triple.py show.py
  seen:
  - driver SparkFiles lib.zip
  - driver SparkFiles triple.py
  - driver file lib.zip
  - driver file triple.py
  - driver module triple
  - driver module zipped
  - executor SparkFiles lib.zip
  - executor SparkFiles triple.py
  - executor file lib.zip
  - executor file triple.py
  - executor module triple
  - executor module zipped
  - pod requests 1433 MiB
modules-in-a-wheel:
  command: spark-submit --py-files lib-1-py3-none-any.whl show.py
  seen:
  - driver SparkFiles lib-1-py3-none-any.whl
  - driver file lib-1-py3-none-any.whl
  - driver module wheeled
  - executor SparkFiles lib-1-py3-none-any.whl
  - executor file lib-1-py3-none-any.whl
  - pod requests 1433 MiB
modules-in-the-image:
  command: spark-submit --py-files local:///opt/app/lib.zip,local:///opt/app/mods/double.py show.py
  seen:
  - driver SparkFiles double.py
  - driver SparkFiles lib.zip
  - driver file double.py
  - driver file lib.zip
  - driver module double
  - driver module zipped
  - executor SparkFiles double.py
  - executor SparkFiles lib.zip
  - executor file double.py
  - executor file lib.zip
  - executor module double
  - executor module zipped
  - pod requests 1433 MiB
name:
  command: spark-submit --name '-My job' -c spark.job.show=spark.app.name show.jar
  seen:
  - driver setting spark.app.name=-My job
  - executor setting spark.app.name=-My job
  - pod requests 1408 MiB
overhead-factor:
  command: spark-submit --driver-memory 2g --conf spark.driver.memoryOverheadFactor=0.5 show.jar
  seen:
  - pod requests 3072 MiB
packages:
  command: spark-submit --packages org.example:tax:1 --repositories $WEB/maven --conf spark.jars.ivy=/tmp/ivy show.jar
  seen:
  - driver file org.example_rates-1.jar
  - driver file org.example_tax-1.jar
  - driver resource rates.txt
  - driver resource tax.txt
  - executor file org.example_rates-1.jar
  - executor file org.example_tax-1.jar
  - executor resource rates.txt
  - executor resource tax.txt
  - pod requests 1408 MiB
packages-without-one:
  command: spark-submit --packages org.example:tax:1 --exclude-packages org.example:rates --repositories $WEB/maven --conf spark.jars.ivy=/tmp/ivy show.jar
  seen:
  - driver file org.example_tax-1.jar
  - driver resource tax.txt
  - executor file org.example_tax-1.jar
  - executor resource tax.txt
  - pod requests 1408 MiB
packed-environment:
  command: spark-submit --archives env.tgz#packed --conf spark.pyspark.python=./packed/bin/python show.py
  seen:
  - driver SparkFiles packed/ has bin lib pyvenv.cfg
  - driver file packed/ has bin lib pyvenv.cfg
  - driver module rates
  - executor SparkFiles packed/ has bin lib pyvenv.cfg
  - executor file packed/ has bin lib pyvenv.cfg
  - executor module rates
  - pod requests 1433 MiB
packed-environment-by-variable:
  command: PYSPARK_PYTHON=./packed/bin/python spark-submit --archives env.tgz#packed show.py
  seen:
  - driver SparkFiles packed/ has bin lib pyvenv.cfg
  - driver file packed/ has bin lib pyvenv.cfg
  - driver module rates
  - executor SparkFiles packed/ has bin lib pyvenv.cfg
  - executor file packed/ has bin lib pyvenv.cfg
  - executor module rates
  - pod requests 1433 MiB
pex:
  command: PYSPARK_PYTHON=./env.pex spark-submit --files env.pex --conf spark.executorEnv.PEX_ROOT=/tmp/pex --conf spark.kubernetes.driverEnv.PEX_ROOT=/tmp/pex show.py
  seen:
  - it fails
pex-in-the-image:
  command: spark-submit --files local:///opt/app/env.pex --conf spark.pyspark.python=./env.pex --conf spark.executorEnv.PEX_ROOT=/tmp/pex --conf spark.kubernetes.driverEnv.PEX_ROOT=/tmp/pex show.py
  seen:
  - driver SparkFiles env.pex
  - driver file env.pex
  - driver module rates
  - executor SparkFiles env.pex
  - executor file env.pex
  - executor module rates
  - pod requests 1433 MiB
pod:
  command: spark-submit --conf spark.kubernetes.driver.label.job-team=data --conf spark.kubernetes.driver.annotation.job-note='a note' --conf spark.kubernetes.authenticate.driver.serviceAccountName=job --conf spark.kubernetes.node.selector.kubernetes.io/os=linux --conf spark.kubernetes.driver.container.image=docker.io/$IMAGE --conf spark.kubernetes.driver.limit.cores=2 show.jar
  seen:
  - pod account "job"
  - pod annotation job-note "a note"
  - pod image "docker.io/IMAGE"
  - pod label job-team "data"
  - pod limit of cores "2"
  - pod node selector {"kubernetes.io/os":"linux"}
  - pod requests 1408 MiB
pod-template:
  command: spark-submit --conf spark.kubernetes.driver.podTemplateFile=pod.yaml show.py
  seen:
  - driver mounted settings/ has a.txt
  - driver variable JOB_FROM=the template
  - pod label job-team "data"
  - pod requests 1433 MiB
properties-file:
  command: spark-submit --properties-file job.properties --conf spark.job.c=flag show.jar
  seen:
  - driver setting spark.job.a=from the file
  - driver setting spark.job.b=café
  - driver setting spark.job.c=flag
  - executor setting spark.job.a=from the file
  - executor setting spark.job.b=café
  - executor setting spark.job.c=flag
  - pod requests 1408 MiB
proxy-user:
  command: spark-submit --proxy-user alice show.jar
  seen:
  - pod requests 1408 MiB
python:
  command: spark-submit show.py
  seen:
  - pod requests 1433 MiB
settings-for-others:
  command: spark-submit --queue etl --conf spark.yarn.am.memory=1g --conf hive.exec.dynamic.partition=true --conf spark.driver.host=laptop --conf spark.kubernetes.allocation.batch.size=2 -c spark.job.show=spark.yarn.am.memory,hive.exec.dynamic.partition show.jar
  seen:
  - driver setting spark.yarn.am.memory=1g
  - executor setting spark.yarn.am.memory=1g
  - pod requests 1408 MiB
sizes:
  command: spark-submit --driver-memory 600m --driver-cores 2 --executor-memory 512m --executor-cores 1 --num-executors 1 --total-executor-cores 1 -c spark.job.show=heap,spark.driver.cores,spark.executor.cores,spark.executor.instances,spark.cores.max show.jar
  seen:
  - driver heap 580 MiB
  - driver setting spark.driver.cores=2
  - driver setting spark.executor.cores=1
  - driver setting spark.executor.instances=1
  - executor heap 494 MiB
  - executor setting spark.driver.cores=2
  - executor setting spark.executor.cores=1
  - executor setting spark.executor.instances=1
  - pod requests 984 MiB
supervise:
  command: spark-submit --supervise show.jar
  seen:
  - pod requests 1408 MiB
variables:
  command: spark-submit --conf spark.kubernetes.driverEnv.JOB_A='one two' --conf spark.kubernetes.driverEnv.JOB_PASSWORD=sesame --conf spark.executorEnv.JOB_B=b --conf spark.kubernetes.driver.secretKeyRef.JOB_LOGIN=db:login show.py
  seen:
  - driver variable JOB_A=one two
  - driver variable JOB_LOGIN=etl
  - driver variable JOB_PASSWORD=sesame
  - executor variable JOB_B=b
  - pod requests 1433 MiB
volumes:
  command: spark-submit --conf spark.kubernetes.driver.secrets.db=/mnt/db --conf spark.kubernetes.driver.volumes.emptyDir.spill.mount.path=/mnt/spill --conf spark.kubernetes.driver.volumes.hostPath.in.mount.path=/mnt/in --conf spark.kubernetes.driver.volumes.hostPath.in.mount.readOnly=true --conf spark.kubernetes.driver.volumes.hostPath.in.mount.subPath=data --conf spark.kubernetes.driver.volumes.hostPath.in.options.path=$NODE show.py
  seen:
  - driver mounted db/ has login
  - driver mounted in/ has a.txt b.txt
  - "driver mounted spill/ has "
  - pod requests 1433 MiB
