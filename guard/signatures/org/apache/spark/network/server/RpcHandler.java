package org.apache.spark.network.server;

public abstract class RpcHandler {}
