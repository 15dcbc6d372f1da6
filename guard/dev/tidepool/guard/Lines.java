package dev.tidepool.guard;

import java.io.ByteArrayOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.Socket;
import java.nio.charset.StandardCharsets;

/** A connection between two of a Cluster's pods begins with a line from each side, and the caller's has its key. */
final class Lines {
    /** It is empty in an open Cluster. */
    static final String METASTORE_KEY = System.getenv().getOrDefault("TIDEPOOL_METASTORE_KEY", "");
    static final int TIMEOUT_MILLIS = 10_000;
    private static final int CONNECT_MILLIS = 2_000;
    private static final int LONGEST = 256;

    private Lines() {}

    /** Connects to `HOST:PORT`, past any proxy that the job has set, and sends the line. */
    static Socket call(String address, String line) throws IOException {
        int colon = address.lastIndexOf(':');
        Socket socket = new Socket(Proxy.NO_PROXY);
        try {
            int port = Integer.parseInt(address.substring(colon + 1));
            socket.connect(new InetSocketAddress(address.substring(0, colon), port), CONNECT_MILLIS);
            socket.setSoTimeout(TIMEOUT_MILLIS);
            socket.setTcpNoDelay(true);
            socket.getOutputStream().write((line + "\n").getBytes(StandardCharsets.UTF_8));
            return socket;
        } catch (IOException error) {
            socket.close();
            throw error;
        }
    }

    /** Reads nothing beyond the line, so the rest can be passed on. */
    static String read(Socket socket) throws IOException {
        InputStream input = socket.getInputStream();
        ByteArrayOutputStream line = new ByteArrayOutputStream();
        for (int next = input.read(); next != '\n'; next = input.read()) {
            if (next < 0 || line.size() == LONGEST) {
                throw new EOFException("the other side has hung up");
            }
            line.write(next);
        }
        return line.toString("UTF-8");
    }
}
