package dev.tidepool.guard;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.IOException;
import java.lang.reflect.Method;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.security.MessageDigest;
import java.sql.SQLException;
import java.util.UUID;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.api.ThriftHiveMetastore;
import org.apache.spark.SparkConf;
import org.apache.spark.deploy.SparkHadoopUtil;
import org.apache.thrift.TProcessor;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.apache.thrift.protocol.TProtocol;
import org.apache.thrift.transport.TIOStreamTransport;

/**
 * Serves Hive's metastore, from the Spark image's own jars, to callers who have the key. Hive's own server would serve
 * anyone. It ends with code 0 once it has had no client for a while, and otherwise leaves its reason for the operator.
 *
 * <p>Its arguments are the port, that time in seconds, and then `embedded` or `postgresql` with a folder.
 */
public final class Metastore {
    private static final int TICK_MILLIS = 1_000;
    private static final long CHECK_MILLIS = 10_000;
    /** Anyone can connect, so only so many callers who have yet to show a key get a thread. */
    private static final int MOST_STRANGERS = 256;

    private final IHMSHandler handler;
    /** A file that each client must see too. It is empty if the tables are on no volume. */
    private final String mark;
    private final long idleMillis;
    private final byte[] key = Lines.METASTORE_KEY.getBytes(StandardCharsets.UTF_8);
    private int strangers;
    private int clients;
    private long lastLeft = System.currentTimeMillis();
    private boolean isClosed;

    private Metastore(IHMSHandler handler, String mark, long idleMillis) {
        this.handler = handler;
        this.mark = mark;
        this.idleMillis = idleMillis;
    }

    public static void main(String[] arguments) throws IOException {
        try {
            HiveConf conf = new HiveConf(SparkHadoopUtil.get().newConfiguration(new SparkConf()), Metastore.class);
            MetastoreDatabase database = arguments[2].equals("embedded")
                    ? MetastoreDatabase.embedded(Paths.get(arguments[3]))
                    : MetastoreDatabase.postgresql(Paths.get(arguments[3]));
            database.prepare(conf);
            String mark = markVolume(conf.get(MetastoreDatabase.LOCATION), database);
            IHMSHandler handler = RetryingHMSHandler.getProxy(conf, new HiveMetaStore.HMSHandler("tidepool", conf, false), false);
            new Metastore(handler, mark, Long.parseLong(arguments[1]) * 1000).listen(Integer.parseInt(arguments[0]), database);
            database.close();
            System.exit(0);
        } catch (Exception | LinkageError error) {
            error.printStackTrace();
            String log = System.getenv().getOrDefault("TIDEPOOL_TERMINATION_LOG", "/dev/termination-log");
            Files.write(Paths.get(log), reason(error).getBytes(StandardCharsets.UTF_8));
            System.exit(1);
        }
    }

    /**
     * Spark reads a table whose folder is missing as empty, so whoever lacks the tables' volume must not get their names.
     * The file has a new name each time, so no network file system can have cached its absence.
     */
    private static String markVolume(String location, MetastoreDatabase database) throws IOException, SQLException {
        if (!location.startsWith("file:")) {
            return "";
        }
        Path folder = Paths.get(location.substring("file:".length()), ".tidepool");
        if (!Files.exists(folder) && database.hasTablesUnder(location)) {
            throw new MetastoreDatabase.Fault("its catalog has tables that were written to another volume, or to another node's copy"
                    + " of this one. Use a volume that all nodes share. If you have moved the tables, make the folder " + folder);
        }
        Path mark = Files.createFile(Files.createDirectories(folder).resolve(UUID.randomUUID().toString()));
        mark.toFile().deleteOnExit();
        return mark.toString();
    }

    private static String reason(Throwable error) {
        if (error instanceof MetastoreDatabase.Fault) {
            return error.getMessage();
        }
        Throwable root = error;
        while (root.getCause() != null && root.getCause() != root) {
            root = root.getCause();
        }
        return root.toString();
    }

    private void listen(int port, MetastoreDatabase database) throws IOException, SQLException {
        try (ServerSocket listener = new ServerSocket(port, MOST_STRANGERS)) {
            listener.setSoTimeout(TICK_MILLIS);
            System.err.println("The metastore listens on port " + port);
            long checkedAt = System.currentTimeMillis();
            while (!closeIfIdle()) {
                if (System.currentTimeMillis() - checkedAt >= CHECK_MILLIS) {
                    database.check();
                    checkedAt = System.currentTimeMillis();
                }
                try {
                    Socket caller = listener.accept();
                    if (countStranger()) {
                        Threads.startDaemon("metastore-client", () -> serve(caller));
                    } else {
                        caller.close();
                    }
                } catch (SocketTimeoutException quiet) {
                    continue;
                }
            }
        }
        System.err.println("The metastore has no client, and ends");
    }

    private void serve(Socket accepted) {
        try (Socket caller = accepted) {
            if (!enter(hasKey(caller))) {
                return;
            }
            try {
                answerCalls(caller);
            } finally {
                leave();
                // This gives back the thread's connection to the database, and rolls back what was left open.
                handler.shutdown();
            }
        } catch (Exception ended) {
            // Thrift reports a client that hangs up in this way. Hive itself logs the calls that fail.
        }
    }

    private boolean hasKey(Socket caller) {
        try {
            caller.setSoTimeout(Lines.TIMEOUT_MILLIS);
            return MessageDigest.isEqual(Lines.read(caller).getBytes(StandardCharsets.UTF_8), key) || key.length == 0;
        } catch (IOException silent) {
            return false;
        }
    }

    private void answerCalls(Socket client) throws Exception {
        client.setSoTimeout(0);
        client.setTcpNoDelay(true);
        // A client on a node that is lost would otherwise keep the metastore awake for ever.
        client.setKeepAlive(true);
        client.getOutputStream().write((mark + "\n").getBytes(StandardCharsets.UTF_8));
        TProtocol protocol = new TBinaryProtocol(new TIOStreamTransport(
                new BufferedInputStream(client.getInputStream()), new BufferedOutputStream(client.getOutputStream())));
        TProcessor processor = new ThriftHiveMetastore.Processor(handler);
        // What it returns differs between the Thrift of Spark 3.5 and that of Spark 4.
        Method process = TProcessor.class.getMethod("process", TProtocol.class, TProtocol.class);
        while (true) {
            process.invoke(processor, protocol, protocol);
        }
    }

    private synchronized boolean countStranger() {
        if (strangers == MOST_STRANGERS) {
            return false;
        }
        strangers++;
        return true;
    }

    /** Says whether the caller has become a client. None does after the decision to end. */
    private synchronized boolean enter(boolean hasKey) {
        strangers--;
        if (!hasKey || isClosed) {
            return false;
        }
        clients++;
        return true;
    }

    private synchronized void leave() {
        clients--;
        lastLeft = System.currentTimeMillis();
    }

    private synchronized boolean closeIfIdle() {
        isClosed = clients == 0 && System.currentTimeMillis() - lastLeft >= idleMillis;
        return isClosed;
    }
}
