package io.netty.channel;

public interface ChannelPipeline {
    ChannelPipeline addLast(String name, ChannelHandler handler);

    ChannelPipeline addBefore(String other, String name, ChannelHandler handler);
}
