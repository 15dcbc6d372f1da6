package org.apache.hadoop.fs;

import java.io.IOException;
import java.net.URI;
import java.util.List;
import org.apache.hadoop.conf.Configuration;

public class FileSystem {
    public static native FileSystem get(URI uri, Configuration configuration) throws IOException;

    public static native List<?> getAllStatistics();

    public native boolean exists(Path path) throws IOException;

    public native FileStatus[] listStatus(Path path) throws IOException;

    public native boolean delete(Path path, boolean recursive) throws IOException;

    public native void close() throws IOException;
}
