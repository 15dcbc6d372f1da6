package dev.tidepool.guard;

import java.io.File;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;

/** Refuses a directory only on proof that it is output, and that the driver does not see it. */
final class ExecutorSide implements ExecutorPlugin {
    private static final int MOST_REMEMBERED = 1000;

    /** The outputs that the driver is known to share. */
    private final Set<File> shared = ConcurrentHashMap.newKeySet();

    private PluginContext context;
    private volatile CompletableFuture<Void> packages = CompletableFuture.completedFuture(null);

    @Override
    public void init(PluginContext context, Map<String, String> fromDriver) {
        // In local mode the driver is its own executor.
        if (context.executorID().equals("driver")) {
            return;
        }
        this.context = context;
        packages = PythonPackages.fetchForExecutor(fromDriver);
        try {
            LocalFileSystems.install();
            LocalFileSystems.installForFileContext();
            LocalFileSystems.forgetCached();
            LocalFileSystems.executor = this;
        } catch (Exception | LinkageError error) {
            Agent.warnUnguarded(error);
        }
    }

    @Override
    public void onTaskStart() {
        packages.join();
    }

    void check(File directory) throws IOException {
        for (File at = directory; at != null; at = at.getParentFile()) {
            if (shared.contains(at)) {
                return;
            }
        }
        String answer = (String) ask(Plugin.FIND_OUTPUT, directory);
        if (answer.isEmpty()) {
            return;
        }
        File output = new File(answer);
        if (isUnshared(output)) {
            throw new UnsharedPathException(output, "the driver and this worker do not share it");
        }
    }

    /** The file has a new name each time, so no network file system can have cached its absence. */
    private boolean isUnshared(File output) throws IOException {
        File probe = new File(output, ".tidepool-" + UUID.randomUUID());
        try {
            output.mkdirs();
            probe.createNewFile();
        } catch (IOException cannotWrite) {
            // If the directory is there, the task's own write will say what is wrong with it.
            return !output.exists();
        }
        try {
            if ((Boolean) ask(Plugin.SEES, probe)) {
                remember(output);
                return false;
            }
            // Another job that writes there may have removed the directory, and the file with it.
            return probe.exists();
        } finally {
            probe.delete();
        }
    }

    private void remember(File output) {
        if (shared.size() >= MOST_REMEMBERED) {
            shared.clear();
        }
        shared.add(output);
    }

    private Object ask(String question, File path) throws IOException {
        try {
            return context.ask(new String[] {question, path.getPath()});
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            throw new InterruptedIOException("interrupted while asking the driver about " + path);
        } catch (Exception error) {
            // Spark tries the task again. Writing on without an answer could lose its rows.
            throw new IOException("cannot ask the driver whether it shares " + path, error);
        }
    }
}
