package org.apache.spark.rpc;

import java.io.File;

public interface RpcEnvFileServer {
    String addFile(File file);

    String addJar(File file);
}
