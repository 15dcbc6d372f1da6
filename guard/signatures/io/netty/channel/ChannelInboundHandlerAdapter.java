package io.netty.channel;

public class ChannelInboundHandlerAdapter implements ChannelHandler {
    public native void channelActive(ChannelHandlerContext context) throws Exception;

    public native void channelRead(ChannelHandlerContext context, Object message) throws Exception;
}
