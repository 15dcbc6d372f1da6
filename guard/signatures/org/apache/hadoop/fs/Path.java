package org.apache.hadoop.fs;

public class Path {
    public Path(String path) {}

    public native String getName();

    public native java.net.URI toUri();
}
