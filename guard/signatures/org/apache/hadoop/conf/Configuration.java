package org.apache.hadoop.conf;

public class Configuration {
    public native void set(String key, String value);
}
