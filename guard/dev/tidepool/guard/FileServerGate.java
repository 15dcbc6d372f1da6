package dev.tidepool.guard;

import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.List;
import org.apache.spark.SparkContext;
import org.apache.spark.network.server.AbstractAuthRpcHandler;
import org.apache.spark.network.server.RpcHandler;
import org.apache.spark.network.server.TransportServerBootstrap;

/**
 * Hangs up on a caller who asks a driver for one of its job's files without having authenticated. Spark checks the
 * secret only for calls, and serves files and jars on the same port to whoever knows their names.
 */
final class FileServerGate implements TransportServerBootstrap {
    /** Spark's name for the last stage of a connection's pipeline, which gets whole messages. */
    private static final String SPARKS_HANDLER = "handler";
    private static final String FILE_REQUEST = "org.apache.spark.network.protocol.StreamRequest";

    /** Spark has no setting for a further step in setting up a connection, so this adds one to its list. */
    static void install(SparkContext spark) {
        try {
            Object rpc = spark.env().rpcEnv();
            Object server = field(rpc, "server").get(rpc);
            Field bootstraps = field(server, "bootstraps");
            List<Object> withGate = new ArrayList<>((List<?>) bootstraps.get(server));
            withGate.add(new FileServerGate());
            bootstraps.set(server, withGate);
        } catch (ReflectiveOperationException | RuntimeException | LinkageError error) {
            System.err.println("WARNING: Tidepool cannot keep strangers from fetching this job's files: " + error);
        }
    }

    private static Field field(Object owner, String name) throws NoSuchFieldException {
        Field field = owner.getClass().getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }

    /** Spark adds its own stages after this, so the check takes its place among them once the connection is up. */
    @Override
    public RpcHandler doBootstrap(Channel channel, RpcHandler handler) {
        if (handler instanceof AbstractAuthRpcHandler) {
            channel.pipeline().addLast("tidepool-installer", new ChannelInboundHandlerAdapter() {
                @Override
                public void channelActive(ChannelHandlerContext context) throws Exception {
                    context.pipeline().addBefore(SPARKS_HANDLER, "tidepool-check", new Check((AbstractAuthRpcHandler) handler));
                    super.channelActive(context);
                }
            });
        }
        return handler;
    }

    private static final class Check extends ChannelInboundHandlerAdapter {
        private final AbstractAuthRpcHandler connection;

        Check(AbstractAuthRpcHandler connection) {
            this.connection = connection;
        }

        @Override
        public void channelRead(ChannelHandlerContext context, Object message) throws Exception {
            if (!connection.isAuthenticated() && message.getClass().getName().equals(FILE_REQUEST)) {
                context.close();
            } else {
                super.channelRead(context, message);
            }
        }
    }
}
