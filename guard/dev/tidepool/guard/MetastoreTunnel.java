package dev.tidepool.guard;

import dev.tidepool.guard.Gateway.Unavailable;
import java.io.BufferedOutputStream;
import java.io.DataOutputStream;
import java.io.File;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import org.apache.spark.SparkConf;

/**
 * A driver's way to its Cluster's metastore. Hive's client can neither present a key nor wake a server, so it is given
 * a port on loopback, and each connection to that is passed on.
 */
final class MetastoreTunnel {
    /** The URL at which the gateway says where the metastore is. Asking keeps it wanted. */
    private static final String GATEWAY = "spark.tidepool.metastore.gateway";
    /** A driver of the user's own has the key in this setting, and ours have it in the variable. */
    private static final String KEY = "spark.tidepool.metastore.secret";
    /** `hive.metastore.uris` refers to this system property. */
    private static final String ADDRESS = "tidepool.metastore";

    /** It is below the ten minutes that Hive waits for a reply. */
    private static final long TIMEOUT_MILLIS = 300_000;
    /** Hive and Spark each try again several times, and those tries need not wait as well. */
    private static final long REMEMBER_MILLIS = 20_000;

    private final String gateway;
    private final String key;
    private volatile long gaveUpAt;

    private MetastoreTunnel(String gateway, String key) {
        this.gateway = gateway;
        this.key = key;
    }

    /** It calls nobody until Hive's client does, so a job that uses no table does not wake the metastore. */
    static void open(SparkConf conf) throws IOException {
        String gateway = conf.get(GATEWAY, "");
        if (gateway.isEmpty() || System.getProperty(ADDRESS) != null) {
            return;
        }
        MetastoreTunnel tunnel = new MetastoreTunnel(gateway, conf.get(KEY, Lines.METASTORE_KEY));
        ServerSocket listener = new ServerSocket(0, 0, InetAddress.getByName("127.0.0.1"));
        System.setProperty(ADDRESS, "127.0.0.1:" + listener.getLocalPort());
        Threads.startDaemon("tidepool-metastore", () -> tunnel.accept(listener));
    }

    private void accept(ServerSocket listener) {
        while (true) {
            try {
                Socket client = listener.accept();
                Threads.startDaemon("tidepool-metastore-calls", () -> serve(client));
            } catch (IOException error) {
                System.err.println("WARNING: Tidepool cannot take a connection to the metastore: " + error);
            }
        }
    }

    private void serve(Socket accepted) {
        try (Socket client = accepted) {
            client.setTcpNoDelay(true);
            try (Socket server = connect()) {
                Threads.startDaemon("tidepool-metastore-replies", () -> relay(server, client));
                relay(client, server);
            } catch (Unavailable why) {
                refuseEachCall(client, "the Cluster's metastore is unavailable: " + why.getMessage());
            }
        } catch (IOException | InterruptedException ended) {
            // Hive's client sees the connection end, and makes another.
        }
    }

    private Socket connect() throws Unavailable, InterruptedException {
        long start = System.currentTimeMillis();
        long deadline = start - gaveUpAt < REMEMBER_MILLIS ? start : start + TIMEOUT_MILLIS;
        String said = "";
        while (true) {
            try {
                return admitted(Gateway.ask(gateway, key));
            } catch (IOException notYet) {
                String why = String.valueOf(notYet.getMessage());
                if (System.currentTimeMillis() >= deadline) {
                    gaveUpAt = System.currentTimeMillis();
                    throw new Unavailable(why);
                }
                if (!why.equals(said)) {
                    System.err.println("Waiting for the Cluster's metastore: " + why);
                    said = why;
                }
            }
            Thread.sleep(Gateway.PAUSE_MILLIS);
        }
    }

    /** The metastore answers with a file that it has put beside the tables, if they are on a volume. */
    private Socket admitted(String address) throws IOException, Unavailable {
        Socket server = null;
        String mark;
        try {
            server = Lines.call(address, key);
            mark = Lines.read(server);
            server.setSoTimeout(0);
        } catch (IOException error) {
            if (server != null) {
                server.close();
            }
            throw new IOException("it does not answer yet at " + address, error);
        }
        if (!mark.isEmpty() && !new File(mark).exists()) {
            server.close();
            throw new Unavailable("this driver does not share the tables' volume with it. A pod of your own must mount that claim at "
                    + new File(mark).getParentFile().getParent() + ", and all nodes must see the same files there");
        }
        return server;
    }

    private static void relay(Socket from, Socket to) {
        try (Socket closed = to) {
            Streams.transfer(from.getInputStream(), closed.getOutputStream());
        } catch (IOException ended) {
            // Closing the other side has told it.
        }
    }

    /** Answers with a TApplicationException in Thrift's binary protocol, so that the job's own error has the reason. */
    private static void refuseEachCall(Socket client, String why) throws IOException {
        final int exceptionInVersionOne = 0x80010003;
        final byte textField = 11;
        byte[] message = why.getBytes(StandardCharsets.UTF_8);
        DataOutputStream reply = new DataOutputStream(new BufferedOutputStream(client.getOutputStream()));
        while (client.getInputStream().read(new byte[64 << 10]) >= 0) {
            reply.writeInt(exceptionInVersionOne);
            reply.writeInt(0); // The length of the call's name.
            reply.writeInt(0); // The call's number.
            reply.writeByte(textField);
            reply.writeShort(1);
            reply.writeInt(message.length);
            reply.write(message);
            reply.writeByte(0); // No further field follows.
            reply.flush();
        }
    }
}
