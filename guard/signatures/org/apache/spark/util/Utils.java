package org.apache.spark.util;

import java.io.File;
import java.net.URI;

public class Utils {
    public static native URI resolveURI(String path);

    public static native void unpack(File archive, File folder);
}
