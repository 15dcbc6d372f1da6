package dev.tidepool.guard;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Set;
import java.util.TreeSet;

/** Java keeps a process for as long as it has a thread that is no daemon, however its `main` ended. */
final class MainThread implements Thread.UncaughtExceptionHandler, Runnable {
    private static final long REPORT_AFTER_MILLIS = 10_000;
    /** A shutdown hook may wait for the very thread that was left. */
    private static final long SHUTDOWN_MILLIS = 60_000;
    /** Causes can form a circle. */
    private static final int MAX_CAUSES = 100;
    private static final int NOTED_CHARACTERS = 660;

    private final Thread main;

    private MainThread(Thread main) {
        this.main = main;
    }

    static void watch(Thread main) {
        MainThread watcher = new MainThread(main);
        main.setUncaughtExceptionHandler(watcher);
        Threads.startDaemon("tidepool-main-watcher", watcher);
    }

    /** A `main` that has thrown has failed, so the driver ends. */
    @Override
    public void uncaughtException(Thread thread, Throwable error) {
        try {
            // This calls the job's default handler, or else prints the exception as Java does.
            thread.getThreadGroup().uncaughtException(thread, error);
            Threads.startDaemon("tidepool-halt", MainThread::haltLater);
            noteFailure(error);
        } finally {
            System.exit(1);
        }
    }

    /** A `main` that has returned may have left its work to other threads, so they are only named. */
    @Override
    public void run() {
        try {
            main.join();
            Thread.sleep(REPORT_AFTER_MILLIS);
        } catch (InterruptedException interrupted) {
            return;
        }
        Set<String> names = new TreeSet<>();
        for (Thread thread : Thread.getAllStackTraces().keySet()) {
            if (!thread.isDaemon() && !thread.getName().equals("DestroyJavaVM")) {
                names.add(thread.getName());
            }
        }
        if (!names.isEmpty()) {
            System.err.println("WARNING: main has returned, but the driver runs until these threads end: " + names
                    + ". If the job is done, shut them down or call System.exit(0).");
        }
    }

    /** Where no launcher reads the output, this tells the operator. Kubernetes keeps 4 KiB of it. */
    private static void noteFailure(Throwable error) {
        String path = System.getenv("TIDEPOOL_TERMINATION_LOG");
        if (path == null) {
            return;
        }
        Throwable root = error;
        for (int depth = 0; depth < MAX_CAUSES && root.getCause() != null; depth++) {
            root = root.getCause();
        }
        String text = "Exception in thread \"main\" " + oneLine(error) + "\nCaused by: " + oneLine(root) + "\n";
        try {
            Files.write(Paths.get(path), text.getBytes(StandardCharsets.UTF_8));
        } catch (IOException unwritable) {
            // Kubernetes then takes the end of the log.
        }
    }

    private static String oneLine(Throwable error) {
        String line = error.toString().replaceFirst(": \n", ": ").split("\n", 2)[0];
        return line.substring(0, Math.min(line.length(), NOTED_CHARACTERS));
    }

    private static void haltLater() {
        try {
            Thread.sleep(SHUTDOWN_MILLIS);
        } catch (InterruptedException interrupted) {
            return;
        }
        Runtime.getRuntime().halt(1);
    }
}
