package dev.tidepool.guard;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;

/** Spark 3.5 still runs on Java 8, which has no `transferTo`. */
final class Streams {
    private Streams() {}

    /** Returns how many bytes there were. */
    static long transfer(InputStream from, OutputStream to) throws IOException {
        byte[] buffer = new byte[256 << 10];
        long total = 0;
        for (int count = from.read(buffer); count >= 0; count = from.read(buffer)) {
            to.write(buffer, 0, count);
            total += count;
        }
        return total;
    }
}
