package org.apache.spark;

import scala.collection.mutable.HashMap;

public class SparkContext {
    public native boolean isLocal();

    public native SparkEnv env();

    public native SparkConf getConf();

    public native HashMap<String, String> executorEnvs();
}
