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
    private static final String PY_FILES = "spark.submit.pyFiles";
    /** In place of a setting, for the program. */
    private static final String MAIN = "main";
    private static final String IN_IMAGE = "local:";

    private final SparkConf conf = new SparkConf();
    private final Configuration hadoop = SparkHadoopUtil.get().newConfiguration(conf);
    /** By its name in the directory, the address of each file and of each unpacked archive. */
    private final Map<String, URI> origins = new HashMap<>();
    /** By its address, where each file is on this disk. */
    private final Map<URI, File> fetched = new HashMap<>();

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
            if (!entry.trim().isEmpty()) {
                places.addAll(stageEntry(setting, entry.trim()));
            }
        }
        return String.join(",", places);
    }

    /** Returns what Spark is to be told in its place. */
    private List<String> stageEntry(String setting, String written) throws IOException {
        String[] parts = written.split("#", 2);
        String alias = parts.length == 2 ? parts[1] : null;
        boolean isInImage = written.startsWith(IN_IMAGE);
        URI pattern = Utils.resolveURI(isInImage ? "file:" + parts[0].substring(IN_IMAGE.length()) : parts[0]);
        if (setting.equals(ARCHIVES) && alias != null && alias.contains(" ")) {
            throw new IOException("Spark cannot send the archive " + alias + " to executors: give it an alias without a space");
        }
        List<String> places = new ArrayList<>();
        if (isFolder(pattern) && (setting.equals(JARS) || setting.equals(PY_FILES))) {
            // Spark puts it on the driver's own path.
            places.add(written);
            return places;
        }
        for (URI address : matches(pattern)) {
            String name = alias == null ? nameOf(address) : alias;
            if (setting.equals(ARCHIVES)) {
                places.add(unpack(address, name).toURI() + (alias == null ? "" : "#" + alias));
            } else if (isInImage && setting.equals(JARS) && alias == null) {
                // An executor has such a jar in its own image. Of any other file it knows only if the driver serves it.
                copy(address, name);
                places.add(IN_IMAGE + address.getRawPath());
            } else {
                places.add(copy(address, name).toURI().toString());
            }
        }
        return places;
    }

    /** As in a shell, a pattern passes over names that begin with a dot, and so over our own files. */
    private List<URI> matches(URI pattern) throws IOException {
        List<URI> found = new ArrayList<>();
        for (String match : DependencyUtils.resolveGlobPaths(pattern.toString(), hadoop).split(",")) {
            URI address = Utils.resolveURI(match);
            if (!match.isEmpty() && (!nameOf(address).startsWith(".") || nameOf(pattern).startsWith("."))) {
                found.add(address);
            }
        }
        if (found.isEmpty()) {
            throw notAFile(pattern);
        }
        return found;
    }

    /** Returns the copy. */
    private File copy(URI address, String name) throws IOException {
        File target = new File(name).getAbsoluteFile();
        if (!claim(name, address) || fetch(address).equals(target)) {
            return target;
        }
        if (target.exists()) {
            throw twoFilesNamed(name);
        }
        if (isLocal(address)) {
            Files.copy(fetch(address).toPath(), target.toPath());
        } else {
            Files.createLink(target.toPath(), fetch(address).toPath());
        }
        target.setExecutable(true, false);
        return target;
    }

    /** Returns where the archive is then: one that is unpacked under its own name has to make way. */
    private File unpack(URI address, String name) throws IOException {
        File target = new File(name).getAbsoluteFile();
        if (!claim(name, address) && target.isDirectory()) {
            return fetch(address);
        }
        if (fetch(address).equals(target)) {
            fetched.put(address, Files.move(target.toPath(), hiddenFolder().resolve(name)).toFile());
        }
        if (target.exists()) {
            throw twoFilesNamed(name);
        }
        Utils.unpack(fetch(address), target);
        return fetch(address);
    }

    /** Says whether the name is new. */
    private boolean claim(String name, URI address) throws IOException {
        if (name.contains("/") || name.isEmpty() || name.equals(".") || name.equals("..")) {
            throw new IOException("the alias of " + nameOf(address) + " must be a name, and not a path");
        }
        URI earlier = origins.putIfAbsent(name, address);
        if (earlier != null && !earlier.equals(address)) {
            throw twoFilesNamed(name);
        }
        return earlier == null;
    }

    private File fetch(URI address) throws IOException {
        if (!fetched.containsKey(address)) {
            try {
                String local = DependencyUtils.downloadFile(address.toString(), hiddenFolder().toFile(), conf, hadoop);
                fetched.put(address, new File(Utils.resolveURI(local).getPath()));
            } catch (Exception error) {
                throw new IOException("cannot fetch " + nameOf(address) + ": check its address, and the job's credentials", error);
            }
        }
        if (!fetched.get(address).isFile()) {
            throw notAFile(address);
        }
        return fetched.get(address);
    }

    private static Path hiddenFolder() throws IOException {
        return Files.createTempDirectory(new File("").getAbsoluteFile().toPath(), ".staged-");
    }

    private static boolean isLocal(URI address) {
        return "file".equals(address.getScheme());
    }

    private static boolean isFolder(URI address) {
        return isLocal(address) && new File(address.getPath()).isDirectory();
    }

    private static String nameOf(URI address) {
        return new File(address.getPath()).getName();
    }

    /** It names only the path, since the rest of an address may have a login or a signature. */
    private static IOException notAFile(URI address) {
        return new IOException(isFolder(address)
                ? address.getPath() + " is a folder: put it into an archive"
                : "no file matches " + address.getPath() + ": check the path, and that it is no folder");
    }

    private static IOException twoFilesNamed(String name) {
        return new IOException("two of the job's files would both be " + name + " to the driver: give one an alias, as in FILE#NAME");
    }
}
