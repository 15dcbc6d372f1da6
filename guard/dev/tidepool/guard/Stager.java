package dev.tidepool.guard;

import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.hadoop.conf.Configuration;
import org.apache.spark.SparkConf;
import org.apache.spark.deploy.SparkHadoopUtil;
import org.apache.spark.util.DependencyUtils;
import org.apache.spark.util.Utils;

/**
 * Puts a job's files into the driver's directory before the driver's JVM starts, as Spark's cluster modes do.
 *
 * <p>It is a Spark application of its own, so it has the job's settings, packages and Hadoop file systems, and leaves
 * patterns, downloads and archives to Spark's own code. Its arguments are the driver's properties file, and then pairs
 * of a setting and its list of files. It appends each setting to that file, with the files' new places.
 */
public final class Stager {
    private static final String ARCHIVES = "spark.archives";
    private static final String JARS = "spark.jars";
    /** In place of a setting, for the program. */
    private static final String MAIN = "main";
    private static final String IN_IMAGE = "local:";

    private final SparkConf conf = new SparkConf();
    private final Configuration hadoop = SparkHadoopUtil.get().newConfiguration(conf);
    /** By its name in the directory, where each file came from. */
    private final Map<String, String> origins = new HashMap<>();
    /** By its address, where each file is on this disk. */
    private final Map<String, File> fetched = new HashMap<>();

    private Stager() {}

    public static void main(String[] arguments) throws IOException {
        Stager stager = new Stager();
        Properties lists = new Properties();
        for (int at = 1; at < arguments.length; at += 2) {
            lists.setProperty(arguments[at], stager.stageList(arguments[at], arguments[at + 1]));
        }
        lists.remove(MAIN);
        try (OutputStream file = new FileOutputStream(arguments[0], true)) {
            lists.store(file, null);
        }
    }

    private String stageList(String setting, String list) throws IOException {
        List<String> places = new ArrayList<>();
        for (String entry : list.split(",")) {
            String written = entry.trim();
            if (written.isEmpty()) {
                continue;
            }
            boolean isInImage = written.startsWith(IN_IMAGE);
            String pattern = isInImage ? "file:" + written.substring(IN_IMAGE.length()) : written;
            for (String match : DependencyUtils.resolveGlobPaths(pattern, hadoop).split(",")) {
                URI uri = Utils.resolveURI(match);
                String place = stage(uri, setting.equals(ARCHIVES));
                // An executor has such a jar in its own image. Of any other file it knows only if the driver serves it.
                boolean isOnWorkers = isInImage && setting.equals(JARS) && uri.getFragment() == null;
                places.add(isOnWorkers ? IN_IMAGE + uri.getRawPath() : place);
            }
        }
        return String.join(",", places);
    }

    /** Returns what Spark is to send to executors. */
    private String stage(URI uri, boolean isArchive) throws IOException {
        String address = uri.toString().split("#", 2)[0];
        String ownName = new File(uri.getPath()).getName();
        String name = uri.getFragment() == null ? ownName : uri.getFragment();
        if (name.contains("/") || name.isEmpty() || name.equals(".") || name.equals("..")) {
            throw new IOException("the alias of " + ownName + " must be a name, and not a path");
        }
        String origin = isArchive + " " + address;
        String earlier = origins.putIfAbsent(name, origin);
        if (earlier != null && !earlier.equals(origin)) {
            throw twoFilesNamed(name);
        }
        File source = fetch(address, ownName);
        File target = new File(name).getAbsoluteFile();
        if (earlier == null && isArchive) {
            source = unpack(source, target);
            fetched.put(address, source);
        } else if (earlier == null && !source.equals(target)) {
            copy(source, target);
        }
        return isArchive ? source.toURI() + (uri.getFragment() == null ? "" : "#" + uri.getRawFragment()) : target.toURI().toString();
    }

    private File fetch(String address, String name) throws IOException {
        if (!fetched.containsKey(address)) {
            try {
                String local = DependencyUtils.downloadFile(address, hiddenFolder().toFile(), conf, hadoop);
                fetched.put(address, new File(Utils.resolveURI(local).getPath()));
            } catch (Exception error) {
                throw new IOException("cannot fetch " + name + ": check its address, and the job's credentials", error);
            }
        }
        File file = fetched.get(address);
        if (!file.isFile()) {
            throw new IOException(file.isDirectory()
                    ? name + " is a folder: put it into an archive"
                    : "no file in the driver's pod matches " + file + ": check the path, and the driver's image");
        }
        return file;
    }

    /** A link costs nothing where it can be had, which is for what has just been downloaded. */
    private static void copy(File source, File target) throws IOException {
        if (target.exists()) {
            throw twoFilesNamed(target.getName());
        }
        if (target.getParentFile().equals(source.getParentFile().getParentFile())) {
            Files.createLink(target.toPath(), source.toPath());
        } else {
            Files.copy(source.toPath(), target.toPath());
        }
        target.setExecutable(true, false);
    }

    /** Returns where the archive is then: one that is unpacked under its own name has to make way. */
    private static File unpack(File archive, File target) throws IOException {
        if (archive.equals(target)) {
            archive = Files.move(archive.toPath(), hiddenFolder().resolve(archive.getName())).toFile();
        }
        if (target.exists()) {
            throw twoFilesNamed(target.getName());
        }
        Utils.unpack(archive, target);
        return archive;
    }

    private static Path hiddenFolder() throws IOException {
        return Files.createTempDirectory(new File("").getAbsoluteFile().toPath(), ".staged-");
    }

    private static IOException twoFilesNamed(String name) {
        return new IOException("two of the job's files would both be " + name + " to the driver: give one an alias, as in FILE#NAME");
    }
}
