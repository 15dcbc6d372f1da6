package org.apache.spark.util;

import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.spark.SparkConf;

public class DependencyUtils {
    public static native String resolveGlobPaths(String paths, Configuration hadoop);

    public static native String downloadFile(String path, File folder, SparkConf conf, Configuration hadoop);
}
