package dev.tidepool.guard;

/** No thread of ours keeps a JVM alive. */
final class Threads {
    private Threads() {}

    static void startDaemon(String name, Runnable work) {
        Thread thread = new Thread(work, name);
        thread.setDaemon(true);
        thread.start();
    }
}
