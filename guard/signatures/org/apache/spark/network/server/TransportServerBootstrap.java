package org.apache.spark.network.server;

public interface TransportServerBootstrap {
    RpcHandler doBootstrap(io.netty.channel.Channel channel, RpcHandler handler);
}
