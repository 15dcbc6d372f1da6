package dev.tidepool.guard;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.PluginContext;

/** Sends the guard to the job's executors, so that a worker needs nothing of ours, and answers their questions. */
final class DriverSide implements DriverPlugin {
    /** The jars that an executor fetches before it loads plug-ins. */
    private static final String INITIAL_JARS = "spark.app.initial.jar.urls";
    private static final String JAR_NAME = "tidepool-guard.jar";

    @Override
    public Map<String, String> init(SparkContext spark, PluginContext context) {
        FileServerGate.install(spark);
        SparkConf conf = context.conf();
        MasterAlarm.ring(conf::get);
        try {
            LocalFileSystems.isDriverOfCluster = !spark.isLocal();
            if (!spark.isLocal()) {
                LocalFileSystems.installForFileContext();
                // A job may have copied its settings from an earlier context, whose address is gone.
                List<String> jars = without(conf.get(INITIAL_JARS, ""), JAR_NAME);
                jars.add(serveJar(spark));
                conf.set(INITIAL_JARS, String.join(",", jars));
            }
        } catch (Exception | LinkageError error) {
            Agent.warnUnguarded(error);
            // An executor that is told of a plug-in which it cannot load does not start.
            conf.set(Agent.PLUGINS, String.join(",", without(conf.get(Agent.PLUGINS, ""), Agent.PLUGIN)));
        }
        try {
            MetastoreTunnel.open(conf);
        } catch (IOException error) {
            throw new UncheckedIOException("cannot open a port on loopback for the Cluster's metastore", error);
        }
        return PythonPackages.offerToExecutors(spark);
    }

    @Override
    public Object receive(Object message) {
        String[] question = (String[]) message;
        File path = new File(question[1]);
        if (question[0].equals(Plugin.SEES)) {
            return path.exists();
        }
        File output = Outputs.containing(path);
        return output == null ? "" : output.getPath();
    }

    /** Returns the jar's URL. `addJar` would also list it among the job's own jars, and send it with every task. */
    private static String serveJar(SparkContext spark) throws IOException {
        File folder = Files.createTempDirectory("tidepool-guard").toFile();
        File jar = new File(folder, JAR_NAME);
        folder.deleteOnExit();
        jar.deleteOnExit();
        Files.write(jar.toPath(), Agent.jar);
        return spark.env().rpcEnv().fileServer().addJar(jar);
    }

    private static List<String> without(String commaSeparated, String ending) {
        List<String> kept = new ArrayList<>();
        for (String item : commaSeparated.split(",")) {
            if (!item.isEmpty() && !item.endsWith(ending)) {
                kept.add(item);
            }
        }
        return kept;
    }
}
