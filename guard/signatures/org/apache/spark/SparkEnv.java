package org.apache.spark;

import org.apache.spark.rpc.RpcEnv;

public class SparkEnv {
    public static native SparkEnv get();

    public native RpcEnv rpcEnv();
}
