package org.apache.spark.rpc;

import java.io.File;

public interface RpcEnvFileServer {
    String addJar(File file);
}
