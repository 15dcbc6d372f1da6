package org.apache.spark.network.server;

public abstract class AbstractAuthRpcHandler extends RpcHandler {
    public native boolean isAuthenticated();
}
