package dev.tidepool.guard;

import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.Socket;
import java.nio.channels.Channels;
import java.nio.file.Files;
import java.util.Collections;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.spark.SparkContext;
import org.apache.spark.SparkEnv;

/**
 * Gives a driver and each of its executors a copy of the job's Python packages. The driver fetches them once, from the
 * pod that installed them, and its executors fetch that same archive from the driver. So all have the same versions.
 */
final class PythonPackages {
    /** The `HOST:PORT` of that pod, what to ask it for, and the folder for the driver's copy. */
    private static final String SERVER = System.getenv("TIDEPOOL_PACKAGES_SERVER");
    private static final String REQUEST = System.getenv("TIDEPOOL_PACKAGES_REQUEST");
    private static final String FOLDER = System.getenv("TIDEPOOL_PACKAGES_DIR");
    private static final String ON_EXECUTOR = ".tidepool-packages";
    private static final String URL = "packages";
    private static final long PAUSE_MILLIS = 500;
    private static final int TIMEOUT_MILLIS = 120_000;

    private PythonPackages() {}

    /** Before the driver's program starts. The stager's JVM may have done it already. */
    static void fetchForDriver() throws IOException, InterruptedException {
        if (SERVER == null || new File(FOLDER).exists()) {
            return;
        }
        long deadline = System.currentTimeMillis() + TIMEOUT_MILLIS;
        while (true) {
            try {
                download();
                break;
            } catch (IOException error) {
                // The operator makes that pod again if it has been lost.
                if (System.currentTimeMillis() > deadline) {
                    throw error;
                }
                Thread.sleep(PAUSE_MILLIS);
            }
        }
        finish(tar(archive().getPath(), new File(FOLDER)));
    }

    private static void download() throws IOException {
        try (Socket server = Lines.call(SERVER, REQUEST); OutputStream archive = new FileOutputStream(archive())) {
            server.setSoTimeout(TIMEOUT_MILLIS);
            long size = Long.parseLong(Lines.read(server));
            if (Streams.transfer(server.getInputStream(), archive) != size) {
                throw new IOException("the download was cut short");
            }
        }
    }

    /** Returns what each executor is to be told. */
    static Map<String, String> offerToExecutors(SparkContext spark) {
        if (SERVER == null || spark.isLocal()) {
            return Collections.emptyMap();
        }
        // What follows our folder is the image's own path. A Connect session's Python runs one folder further down.
        String inherited = System.getenv().getOrDefault("PYTHONPATH", "");
        String images = inherited.substring(inherited.indexOf(FOLDER) + FOLDER.length());
        String jobs = spark.getConf().get("spark.executorEnv.PYTHONPATH", "");
        spark.executorEnvs().put("PYTHONPATH", ON_EXECUTOR + ":../" + ON_EXECUTOR + (jobs.isEmpty() ? images : ":" + jobs));
        return Collections.singletonMap(URL, spark.env().rpcEnv().fileServer().addFile(archive()));
    }

    /** It goes on while the driver plans its first job. No task may start until it is done. */
    static CompletableFuture<Void> fetchForExecutor(Map<String, String> fromDriver) {
        if (!fromDriver.containsKey(URL)) {
            return CompletableFuture.completedFuture(null);
        }
        CompletableFuture<Void> done = new CompletableFuture<>();
        Threads.startDaemon("tidepool-packages", () -> {
            try {
                unpackFromDriver(fromDriver.get(URL));
                done.complete(null);
            } catch (Exception | Error error) {
                // Spark only logs what a plug-in throws at a task's start, and would run the task without them.
                System.err.println("Error: Failed to fetch the job's Python packages from its driver: " + error);
                Runtime.getRuntime().halt(1);
            }
        });
        return done;
    }

    private static void unpackFromDriver(String url) throws IOException {
        Process tar = tar("-", new File(ON_EXECUTOR));
        try (InputStream archive = Channels.newInputStream(SparkEnv.get().rpcEnv().openChannel(url));
                OutputStream input = tar.getOutputStream()) {
            Streams.transfer(archive, input);
        }
        finish(tar);
    }

    private static File archive() {
        return new File(FOLDER + ".tar");
    }

    /** The system's `tar` is several times as quick as the one that Spark has, in a JVM that has only just started. */
    private static Process tar(String archive, File folder) throws IOException {
        Files.createDirectories(folder.toPath());
        // It reads to the very end, or the last write to it could fail.
        return new ProcessBuilder("tar", "-x", "-i", "-b", "512", "-f", archive, "-C", folder.getPath())
                .redirectError(ProcessBuilder.Redirect.INHERIT)
                .start();
    }

    private static void finish(Process tar) throws IOException {
        try {
            if (tar.waitFor() != 0) {
                throw new IOException("tar cannot unpack them: is the disk full?");
            }
        } catch (InterruptedException interrupted) {
            throw new IOException("unpacking was interrupted", interrupted);
        }
    }
}
