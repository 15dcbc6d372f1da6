package org.apache.spark;

import org.apache.spark.rpc.RpcEnv;

public class SparkEnv {
    public native RpcEnv rpcEnv();
}
