package dev.tidepool.guard;

import java.io.IOException;
import java.io.Reader;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.Socket;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Properties;
import java.util.function.BiFunction;

/** Wakes a sleeping master for a driver of the user's own, and waits for it, so that Spark finds it at the first try. */
public final class MasterAlarm {
    private static final String GATEWAY = "spark.tidepool.wake.gateway";
    private static final String KEY = "spark.tidepool.wake.secret";
    /** A master that listens for this long is used without the gateway's word, since the operator may be away. */
    private static final long UNCONFIRMED_MILLIS = 5_000;
    /** Long enough for a new node and its image. Then Spark tries by itself, and has the last word. */
    private static final long TIMEOUT_MILLIS = 300_000;

    private MasterAlarm() {}

    /** For a submission in cluster mode, which loads no plug-in. The argument is `spark-defaults.conf`. */
    public static void main(String[] arguments) throws IOException {
        Properties settings = new Properties();
        try (Reader file = Files.newBufferedReader(Paths.get(arguments[0]))) {
            settings.load(file);
        }
        ring(settings::getProperty);
    }

    /** `settings` gives the value of a key, or else its second argument. */
    static void ring(BiFunction<String, String, String> settings) {
        String gateway = settings.apply(GATEWAY, "");
        String master = settings.apply("spark.master", "");
        if (gateway.isEmpty() || !master.startsWith("spark://")) {
            return;
        }
        try {
            await(gateway, settings.apply(KEY, ""), URI.create(master));
        } catch (Gateway.Unavailable why) {
            System.err.println("WARNING: Tidepool cannot wake the Cluster's master: " + why.getMessage());
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
        }
    }

    private static void await(String gateway, String key, URI master) throws Gateway.Unavailable, InterruptedException {
        long start = System.currentTimeMillis();
        long lastAbsent = start;
        for (int tries = 0; ; tries++) {
            try {
                Gateway.ask(gateway, key);
                // Its Service may be a moment behind.
                if (listens(master)) {
                    return;
                }
            } catch (IOException notYet) {
                if (tries == 0) {
                    System.err.println("Waiting for the Cluster's master: " + notYet.getMessage());
                }
            }
            long now = System.currentTimeMillis();
            if (!listens(master)) {
                lastAbsent = now;
            } else if (now - lastAbsent >= UNCONFIRMED_MILLIS) {
                return;
            }
            if (now - start >= TIMEOUT_MILLIS) {
                throw new Gateway.Unavailable("it has not started in five minutes, and `tidepool status` says why");
            }
            Thread.sleep(Gateway.PAUSE_MILLIS);
        }
    }

    private static boolean listens(URI master) {
        try (Socket socket = new Socket(Proxy.NO_PROXY)) {
            socket.connect(new InetSocketAddress(master.getHost(), master.getPort()), 500);
            return true;
        } catch (IOException | IllegalArgumentException absent) {
            return false;
        }
    }
}
