package org.apache.hadoop.conf;

public class Configuration {
    public native String get(String key);

    public native void set(String key, String value);
}
