import java.io.File;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;

/** Prints what its driver and an executor see, one fact a line. */
public class Show {
    static final List<String> RESOURCES = List.of("app.conf", "a.txt", "pg.txt", "extra.txt", "tax.txt", "rates.txt");
    /** The program itself, and what Spark or Tidepool put beside a job's files. */
    static final Set<String> NOT_THE_JOBS = Set.of("show.jar", "bare.jar", "stdout", "stderr", "tidepool-guard.jar");

    public static void main(String[] arguments) throws Exception {
        JavaSparkContext spark = new JavaSparkContext(new SparkConf().setIfMissing("spark.app.name", "Show"));
        List<String> lines = new ArrayList<>();
        for (int at = 0; at < arguments.length; at++) {
            lines.add("driver argument " + at + " <" + arguments[at] + ">");
        }
        facts().forEach(fact -> lines.add("driver " + fact));
        spark.parallelize(List.of(1), 1).flatMap(one -> facts().iterator()).collect()
                .forEach(fact -> lines.add("executor " + fact));
        lines.add("the end");
        lines.forEach(line -> System.out.println("SEEN " + line));
        spark.stop();
    }

    static List<String> facts() throws Exception {
        List<String> seen = new ArrayList<>();
        SparkConf conf = SparkEnv.get().conf();
        List<String> asked = Arrays.asList(conf.get("spark.job.show", "").split(","));
        for (Tuple2<String, String> setting : conf.getAll()) {
            String key = setting._1();
            if (key.startsWith("spark.job.") && !key.equals("spark.job.show") || asked.contains(key)) {
                seen.add("setting " + key + "=" + setting._2());
            }
        }
        if (asked.contains("heap")) {
            seen.add("heap " + (Runtime.getRuntime().maxMemory() >> 20) + " MiB");
        }
        for (File file : new File(".").listFiles()) {
            if (!file.isHidden() && !NOT_THE_JOBS.contains(file.getName())) {
                seen.add("file " + describe(file));
            }
        }
        for (String name : RESOURCES) {
            if (ClassLoader.getSystemResource(name) != null) {
                seen.add("resource " + name + " on the JVM's class path");
            }
            if (Thread.currentThread().getContextClassLoader().getResource(name) != null) {
                seen.add("resource " + name);
            }
        }
        for (String name : System.getProperties().stringPropertyNames()) {
            if (name.equals("job.file")) {
                File file = new File(System.getProperty(name).replaceFirst("^file:", ""));
                seen.add("property job.file names " + (file.exists() ? describe(file) : "nothing"));
            } else if (name.startsWith("job.")) {
                seen.add("property " + name + "=" + System.getProperty(name));
            }
        }
        if (System.getProperty("java.library.path").contains("/opt/app/native")) {
            seen.add("library path has /opt/app/native");
        }
        return seen;
    }

    static String describe(File file) throws Exception {
        if (file.isDirectory()) {
            return file.getName() + "/ has " + String.join(" ", new TreeSet<>(Arrays.asList(file.list())));
        }
        boolean isText = file.getName().endsWith(".txt") || file.getName().endsWith(".conf");
        return file.getName() + (isText ? " says " + Files.readString(file.toPath()).strip() : "");
    }

    /** A Java agent, which the JVM has to find before anything else runs. */
    public static class Agent {
        public static void premain(String argument) {
            System.setProperty("job.agent", argument);
        }
    }
}
