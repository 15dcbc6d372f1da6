package org.apache.spark;

public class SparkContext {
    public native boolean isLocal();

    public native SparkEnv env();
}
