package dev.tidepool.guard;

import java.io.File;
import java.io.IOException;

/** Its message becomes the Application's. The launcher knows this class by name. */
public final class UnsharedPathException extends IOException {
    private static final long serialVersionUID = 1;

    UnsharedPathException(File directory, String problem) {
        super("Cannot write to " + asNamedByJob(directory) + ": " + problem + ". Write to an object store"
                + " (s3a://...), or to a volume that the driver and all workers mount at the same path."
                + " For tables, set the Cluster's spec.warehouse to such a place.");
    }

    private static File asNamedByJob(File directory) {
        File output = directory.getName().equals(Outputs.PENDING) ? directory.getParentFile() : directory;
        return output.getName().startsWith(".spark-staging-") ? output.getParentFile() : output;
    }
}
