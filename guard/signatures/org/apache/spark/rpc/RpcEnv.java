package org.apache.spark.rpc;

import java.nio.channels.ReadableByteChannel;

public abstract class RpcEnv {
    public abstract RpcEnvFileServer fileServer();

    public abstract ReadableByteChannel openChannel(String url);
}
