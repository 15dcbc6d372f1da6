package org.apache.spark.sql;

import java.util.Map;

public class SparkSession {
    public static native Builder builder();

    public native Dataset<Row> sql(String text);

    public native Dataset<Row> sql(String text, Map<String, Object> parameters);

    public native void stop();

    public static class Builder {
        public native SparkSession getOrCreate();
    }
}
