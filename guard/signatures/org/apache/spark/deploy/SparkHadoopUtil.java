package org.apache.spark.deploy;

import org.apache.hadoop.conf.Configuration;
import org.apache.spark.SparkConf;

public class SparkHadoopUtil {
    public static native SparkHadoopUtil get();

    public native Configuration newConfiguration(SparkConf conf);
}
