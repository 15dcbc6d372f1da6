package dev.tidepool.guard;

import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.spark.SparkConf;
import org.apache.spark.deploy.SparkHadoopUtil;

/**
 * Removes the shuffle files that ended applications have left in Spark's fallback storage, which has a folder for each.
 *
 * <p>Its arguments are that storage, the ID of the newest application that has ended, and the IDs of those that run. IDs
 * sort by time, so one that has started since is left alone too.
 */
public final class ShuffleSweeper {
    private ShuffleSweeper() {}

    public static void main(String[] arguments) throws IOException {
        Path storage = new Path(arguments[0]);
        String newestEnded = arguments[1];
        List<String> running = Arrays.asList(arguments).subList(2, arguments.length);
        FileSystem files = FileSystem.get(storage.toUri(), SparkHadoopUtil.get().newConfiguration(new SparkConf()));
        if (!files.exists(storage)) {
            return;
        }
        for (FileStatus folder : files.listStatus(storage)) {
            String id = folder.getPath().getName();
            if (id.matches("app-\\d{14}-\\d+") && id.compareTo(newestEnded) <= 0 && !running.contains(id)) {
                if (!files.delete(folder.getPath(), true) && files.exists(folder.getPath())) {
                    throw new IOException("cannot remove " + folder.getPath());
                }
                System.out.println("Removed " + folder.getPath());
            }
        }
    }
}
