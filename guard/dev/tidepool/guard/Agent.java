package dev.tidepool.guard;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Paths;

/**
 * The guard's entry point in a driver. One `-javaagent` option both puts the jar on the class path and names the
 * plug-in, so no setting of a job's can leave Spark with the name but not the class. It transforms no class.
 */
public final class Agent {
    /** Spark loads these before the job's own `spark.plugins`. A job that sets it goes without the guard. */
    static final String PLUGINS = "spark.plugins.defaultList";
    static final String PLUGIN = "dev.tidepool.guard.Plugin";

    /** Read at once, because the kubelet replaces the files of a ConfigMap whenever that changes. */
    static volatile byte[] jar;

    private Agent() {}

    /** The argument is `application` in an Application's driver, and absent in a driver of the user's own. */
    public static void premain(String argument) {
        try {
            PythonPackages.fetchForDriver();
        } catch (IOException | InterruptedException error) {
            // Without them the job could run with other versions, from its image.
            System.err.println("Error: Failed to fetch the job's Python packages, so run it again: " + error);
            System.exit(1);
        }
        try {
            if ("application".equals(argument)) {
                MainThread.watch(Thread.currentThread());
            }
            jar = Files.readAllBytes(
                    Paths.get(Agent.class.getProtectionDomain().getCodeSource().getLocation().toURI()));
            LocalFileSystems.install();
            String others = System.getProperty(PLUGINS, "");
            System.setProperty(PLUGINS, others.isEmpty() ? PLUGIN : others + "," + PLUGIN);
        } catch (Exception | LinkageError error) {
            // An exception from here would stop the JVM.
            warnUnguarded(error);
        }
    }

    static void warnUnguarded(Throwable error) {
        System.err.println("WARNING: Tidepool cannot check that a write goes to a shared path: " + error);
    }
}
