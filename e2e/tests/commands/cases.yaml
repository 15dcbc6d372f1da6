# What follows `spark-submit --master …`, as a shell reads it, with the variables before it in `env`.
#
# The submitter's directory has what files.sh makes. $HERE is its path, $NODE its path on the node, the image has a copy at
# /opt/app, and $WEB serves it. $LAKE makes viewfs://lake/app a file system of Hadoop's with the same files.
#
# Where our answer is not Spark's, `differs` has the start of the reason in docs/migrating.md, `more` what only we see,
# and `less` what only Spark sees. `make test` runs the cases that are marked `main`.
- {name: python, line: show.py}
- {name: jar, line: show.jar a b}
- {name: arguments, line: "show.py 'two words' '' --conf -x '$HOME' '$(id)' ü"}
- {name: class, line: --deploy-mode cluster --class Show bare.jar}
- {name: name, line: "--name '-My job' -c spark.job.show=spark.app.name show.jar"}
- {name: conf, line: "-c spark.job.a=1 --conf=spark.job.b=x=y --conf spark.job.c= --conf spark.job.a=2 --verbose show.jar"}
- {name: properties-file, line: --properties-file job.properties --conf spark.job.c=flag show.jar}
- {name: extra-properties-file, line: --properties-file job.properties --extra-properties-file extra.properties show.jar}
- name: load-spark-defaults
  env: SPARK_CONF_DIR=$HERE/defaults
  line: --load-spark-defaults --properties-file job.properties show.jar
- {name: main-in-the-image, line: "local:///opt/app/show.py"}
- {name: main-by-url, line: $WEB/show.jar}
- {name: main-among-the-jars, line: --jars bare.jar --class Show spark-internal}

- name: files
  line: "--files conf/app.conf,data/a.txt,run.sh show.py"
  differs: Every file can be run
  more: [driver run.sh prints hello]
- name: files-as-resources
  line: "--files conf/app.conf,data/a.txt show.jar"
  differs: The driver's files are there before
  more: [driver resource a.txt on the JVM's class path, driver resource app.conf on the JVM's class path]
- name: files-by-full-path
  line: "--files $HERE/conf/app.conf,file://$HERE/data/a.txt,file:$HERE/data/b.txt show.jar"
  differs: The driver's files are there before
  more: [driver resource a.txt on the JVM's class path, driver resource app.conf on the JVM's class path]
- name: files-with-a-space
  line: "--files file://$HERE/my%20file.txt show.py"
  differs: A file may have a space
  more:
    - driver SparkFiles my file.txt says spaced
    - driver file my file.txt says spaced
    - executor SparkFiles my file.txt says spaced
    - executor file my file.txt says spaced
    - pod requests 1433 MiB
  less: [it fails]
- name: files-under-an-alias
  line: "--files conf/app.conf#other.conf show.py"
  differs: An alias names a file too
  more:
    - driver SparkFiles other.conf says app
    - driver file other.conf says app
    - executor SparkFiles other.conf says app
    - executor file other.conf says app
  less:
    - driver SparkFiles app.conf says app
    - driver file app.conf says app
    - executor SparkFiles app.conf says app
    - executor file app.conf says app
- name: files-by-pattern
  line: "--files 'data/*.txt,conf/*.conf' show.jar"
  differs: The driver's files are there before
  more: [driver resource a.txt on the JVM's class path, driver resource app.conf on the JVM's class path]
- {name: files-in-the-image, line: "--files local:///opt/app/conf/app.conf,local:///opt/app/run.sh show.py"}
- name: files-by-url
  line: "--files $WEB/conf/app.conf,$WEB/run.sh show.py"
  differs: Every file can be run
  more: [driver run.sh prints hello]
- name: files-through-hadoop
  line: "$LAKE --files 'viewfs://lake/app/data/*.txt' show.jar"
  main: true
  differs: The driver's files are there before
  more: [driver resource a.txt on the JVM's class path]
- name: files-as-a-setting
  line: "--conf spark.files=conf/app.conf --conf spark.jars=libs/pg.jar show.jar"
  differs: The driver's files are there before
  more: [driver resource app.conf on the JVM's class path]

- {name: modules, line: "--py-files mods/double.py,lib.zip,lib.egg show.py"}
- {name: modules-in-a-wheel, line: --py-files lib-1-py3-none-any.whl show.py}
- {name: modules-by-pattern, line: "--py-files 'mods/*.py' show.py"}
- {name: modules-in-the-image, line: "--py-files local:///opt/app/lib.zip,local:///opt/app/mods/double.py show.py"}
- {name: modules-by-url, line: "--py-files $WEB/lib.zip,$WEB/mods/triple.py show.py"}

- {name: jars, line: "--jars libs/pg.jar,libs/extra.jar show.jar"}
- {name: jars-by-pattern, line: "--jars 'libs/*.jar' show.jar"}
- {name: jars-in-the-image, line: "--jars local:///opt/app/libs/pg.jar show.jar"}
- {name: jars-by-url, line: --jars $WEB/libs/pg.jar show.jar}
- name: packages
  line: "--packages org.example:tax:1 --repositories $WEB/maven --conf spark.jars.ivy=/tmp/ivy show.jar"
  differs: The jars of `--packages`
  less: [driver file org.example_rates-1.jar, driver file org.example_tax-1.jar]
- name: packages-without-one
  line: >-
    --packages org.example:tax:1 --exclude-packages org.example:rates --repositories $WEB/maven
    --conf spark.jars.ivy=/tmp/ivy show.jar
  differs: The jars of `--packages`
  less: [driver file org.example_tax-1.jar]

- name: archives
  line: "--archives data.zip,data.tar.gz#gzipped,data.tar#plain show.py"
  differs: An uploaded archive stays
  more: [driver file data.tar, driver file data.tar.gz]
- name: archives-in-the-image
  line: "--archives local:///opt/app/data.zip#data show.py"
  differs: An archive in the image
  more:
    - driver SparkFiles data/ has a.txt b.txt
    - executor SparkFiles data/ has a.txt b.txt
    - executor file data/ has a.txt b.txt
- {name: archives-by-url, line: "--archives $WEB/data.tar.gz#data show.jar"}
- name: packed-environment
  line: "--archives env.tgz#packed --conf spark.pyspark.python=./packed/bin/python show.py"
  differs: An uploaded archive stays
  more: [driver file env.tgz]
- name: packed-environment-by-variable
  env: PYSPARK_PYTHON=./packed/bin/python
  line: "--archives env.tgz#packed show.py"
  main: true
  differs: An uploaded archive stays
  more: [driver file env.tgz]
- name: pex
  env: PYSPARK_PYTHON=./env.pex
  line: --files env.pex --conf spark.executorEnv.PEX_ROOT=/tmp/pex --conf spark.kubernetes.driverEnv.PEX_ROOT=/tmp/pex show.py
  differs: Every file can be run
  more:
    - driver SparkFiles env.pex
    - driver file env.pex
    - executor SparkFiles env.pex
    - executor file env.pex
    - driver module rates
    - executor module rates
    - pod requests 1433 MiB
  less: [it fails]
- name: pex-in-the-image
  line: >-
    --files local:///opt/app/env.pex --conf spark.pyspark.python=./env.pex --conf spark.executorEnv.PEX_ROOT=/tmp/pex
    --conf spark.kubernetes.driverEnv.PEX_ROOT=/tmp/pex show.py

- {name: class-path-in-the-image, line: "--driver-class-path /opt/app/libs/pg.jar --driver-library-path /opt/app/native show.jar"}
- name: class-path-uploaded
  line: --driver-class-path libs/pg.jar --jars libs/pg.jar show.jar
  differs: A path in a class path
  more: [driver resource pg.txt on the JVM's class path]
- {name: default-class-path, line: --driver-default-class-path /opt/app/libs/extra.jar show.jar}
- name: java-options
  line: >-
    --files conf/app.conf --driver-java-options '-Djob.a="one two" -Djob.file=app.conf'
    --conf spark.executor.extraJavaOptions=-Djob.file=app.conf show.jar
  differs: The driver's files are there before
  more: [driver resource app.conf on the JVM's class path]
- name: java-options-with-a-path
  line: "--files conf/app.conf --driver-java-options -Djob.file=file://$HERE/conf/app.conf show.jar"
  differs: A path in a class path
  more: [driver property job.file names app.conf says app, driver resource app.conf on the JVM's class path]
  less: [driver property job.file names nothing]
- name: java-agent-by-url
  line: "--files $WEB/agent.jar --driver-java-options -javaagent:agent.jar=loaded show.jar"
  differs: The driver's files are there before
  more: [driver file agent.jar, driver property job.agent=loaded, executor file agent.jar, pod requests 1408 MiB]
  less: [it fails]

- name: sizes
  line: >-
    --driver-memory 600m --driver-cores 2 --executor-memory 512m --executor-cores 1 --num-executors 1 --total-executor-cores 1
    -c spark.job.show=heap,spark.driver.cores,spark.executor.cores,spark.executor.instances,spark.cores.max show.jar
  differs: "`--total-executor-cores` is a limit"
  more: [driver setting spark.cores.max=1, executor setting spark.cores.max=1]
- {name: overhead-factor, line: --driver-memory 2g --conf spark.driver.memoryOverheadFactor=0.5 show.jar}
- {name: least-overhead, line: --conf spark.driver.minMemoryOverhead=600m --conf spark.kubernetes.memoryOverheadFactor=0.2 show.py}
- {name: supervise, line: --supervise show.jar}

- name: settings-for-others
  line: >-
    --queue etl --conf spark.yarn.am.memory=1g --conf hive.exec.dynamic.partition=true --conf spark.driver.host=laptop
    --conf spark.kubernetes.allocation.batch.size=2 -c spark.job.show=spark.yarn.am.memory,hive.exec.dynamic.partition show.jar
- name: variables
  line: >-
    --conf spark.kubernetes.driverEnv.JOB_A='one two' --conf spark.kubernetes.driverEnv.JOB_PASSWORD=sesame
    --conf spark.executorEnv.JOB_B=b --conf spark.kubernetes.driver.secretKeyRef.JOB_LOGIN=db:login show.py
- name: volumes
  line: >-
    --conf spark.kubernetes.driver.secrets.db=/mnt/db --conf spark.kubernetes.driver.volumes.emptyDir.spill.mount.path=/mnt/spill
    --conf spark.kubernetes.driver.volumes.hostPath.in.mount.path=/mnt/in --conf spark.kubernetes.driver.volumes.hostPath.in.mount.readOnly=true
    --conf spark.kubernetes.driver.volumes.hostPath.in.mount.subPath=data --conf spark.kubernetes.driver.volumes.hostPath.in.options.path=$NODE
    show.py
- name: executors-secrets
  line: --conf spark.kubernetes.executor.secrets.db=/mnt/db show.py
  differs: Executors have their worker's pod
  less: [executor mounted db/ has login]
- name: pod
  line: >-
    --conf spark.kubernetes.driver.label.job-team=data --conf spark.kubernetes.driver.annotation.job-note='a note'
    --conf spark.kubernetes.authenticate.driver.serviceAccountName=job --conf spark.kubernetes.node.selector.kubernetes.io/os=linux
    --conf spark.kubernetes.driver.container.image=docker.io/$IMAGE --conf spark.kubernetes.driver.limit.cores=2 show.jar
- {name: pod-template, line: --conf spark.kubernetes.driver.podTemplateFile=pod.yaml show.py}
- name: proxy-user
  line: --proxy-user alice show.jar
  differs: Kerberos and proxy users
  more: [it fails]
  less: [pod requests 1408 MiB]
- name: keytab
  line: --keytab conf/app.conf --principal alice show.jar
  differs: Kerberos and proxy users
  more: [it fails]
  less: [pod requests 1408 MiB]
