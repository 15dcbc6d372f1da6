package demo;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.locks.LockSupport;
import jdk.jfr.FlightRecorder;
import jdk.jfr.Recording;
import jdk.jfr.RecordingState;

/** A JVM that does what a test tells it, one line at a time, and answers "done" to each. */
public final class Subject {
    private static final List<Object> kept = new ArrayList<>();
    private static volatile long sink;

    public static void main(String[] args) throws Exception {
        sink = Work.step(0);
        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = orders.readLine()) != null; ) {
            String[] words = line.split(" ", 2);
            obey(words[0], words.length > 1 ? words[1] : "");
            System.out.println("done");
        }
    }

    private static void obey(String order, String argument) throws Exception {
        switch (order) {
            case "ping":
                break;
            case "allocate":
                for (int i = 0; i < Integer.parseInt(argument) * 16; i++) kept.add(new byte[64 << 10]);
                System.gc();
                break;
            case "call":
                for (int i = 0; i < Integer.parseInt(argument); i++) sink += Work$.MODULE$.step(i);
                break;
            case "open":
                for (int i = 0; i < Integer.parseInt(argument); i++) {
                    try {
                        Disk.open(i, i % 3 == 0 ? "missing" : "s3a://id:ZQZQ@bucket/a");
                    } catch (IllegalStateException missing) {
                        sink++;
                    }
                }
                break;
            case "vary":
                for (int i = 0; i < Integer.parseInt(argument); i++) Disk.open(i, i % 10 == 9 ? "often" : "file-" + i);
                break;
            case "watched":
                boolean[] isWatched = {false};
                Disk.open(0, new Object() { public String toString() { isWatched[0] = true; return "spy"; } });
                System.out.println(isWatched[0]);
                break;
            case "cost":
                long start = System.nanoTime(), calls = Long.parseLong(argument);
                sink = Disk.repeat(calls);
                System.out.println((System.nanoTime() - start) / (double) calls);
                break;
            case "wide":
                StringBuilder source = new StringBuilder("public class Wide {");
                for (int i = 0; i < 101; i++) source.append("void m" + i + "() {}");
                Path wide = Files.writeString(Path.of("Wide.java"), source + "}");
                javax.tools.ToolProvider.getSystemJavaCompiler().run(null, null, null, wide.toString());
                kept.add(new java.net.URLClassLoader(new java.net.URL[] {Path.of("").toUri().toURL()}).loadClass("Wide").getConstructor().newInstance());
                break;
            case "python":
                kept.add(new ProcessBuilder("python3", "-c", argument.replace('|', '\n')).start());
                break;
            case "spin":
                start(argument, () -> { while (true) sink += Work.step(sink); });
                break;
            case "wait":
                start(argument, Subject::waitForEver);
                break;
            case "leak":
                try {
                    for (int i = 0; ; i++) start(argument + "-" + i, Subject::waitForEver);
                } catch (OutOfMemoryError atTheLimit) {
                    break;
                }
            case "direct":
                kept.add(ByteBuffer.allocateDirect(Integer.parseInt(argument) << 20));
                break;
            case "map":
                Path file = Files.write(Files.createTempFile("mapped", ""), new byte[Integer.parseInt(argument) << 20]);
                kept.add(FileChannel.open(file).map(FileChannel.MapMode.READ_ONLY, 0, Files.size(file)));
                break;
            case "spoil":
                spoilRecording();
                break;
            default:
                throw new IllegalArgumentException(order);
        }
    }

    /** Sends the recording elsewhere, and leaves the beginning of one where the agent will look. */
    private static void spoilRecording() throws Exception {
        while (!FlightRecorder.isInitialized() || running().isEmpty()) Thread.sleep(50);
        Recording recording = running().get();
        Path expected = recording.getDestination();
        recording.setDestination(Path.of("elsewhere.jfr"));
        recording.dump(expected);
        Files.write(expected, Arrays.copyOf(Files.readAllBytes(expected), 5000));
    }

    private static Optional<Recording> running() {
        return FlightRecorder.getFlightRecorder().getRecordings().stream()
                .filter(recording -> recording.getState() == RecordingState.RUNNING)
                .findAny();
    }

    private static void waitForEver() {
        while (true) LockSupport.park();
    }

    private static void start(String name, Runnable work) {
        Thread thread = new Thread(work, name);
        thread.setDaemon(true);
        thread.start();
    }
}

/** What scalac makes of `object Work`: a class of static forwarders, and the real one with a `$`. */
final class Work {
    static long step(long seed) {
        return Work$.MODULE$.step(seed);
    }
}

final class Work$ {
    static final Work$ MODULE$ = new Work$();

    long step(long seed) {
        for (int i = 0; i < 20_000; i++) seed = (seed ^ (seed >>> 7)) * 6364136223846793005L + i;
        return seed;
    }

    void unused() {}
}

/** Not loaded until it is first used. */
final class Disk {
    static int open(long attempt, Object path) {
        try {
            return check(path);
        } catch (NumberFormatException itsOwn) {
            return -1;
        }
    }

    private static int check(Object path) {
        throw "missing".equals(path) ? new IllegalStateException() : new NumberFormatException();
    }

    static long repeat(long calls) {
        long seed = 1;
        for (long i = 0; i < calls; i++) seed = mix(seed);
        return seed;
    }

    static long mix(long seed) {
        return (seed ^ (seed >>> 7)) * 6364136223846793005L + 1;
    }
}
