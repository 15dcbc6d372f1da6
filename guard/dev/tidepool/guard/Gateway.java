package dev.tidepool.guard;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;

/** Asks the Cluster's gateway for something that sleeps. Asking keeps it wanted. */
final class Gateway {
    /** How often a driver asks while it waits. */
    static final long PAUSE_MILLIS = 250;

    private Gateway() {}

    /** Returns the answer once the thing is awake. An IOException says why it is not yet. */
    static String ask(String url, String key) throws IOException, Unavailable {
        HttpURLConnection request = (HttpURLConnection) URI.create(url).toURL().openConnection(Proxy.NO_PROXY);
        request.setConnectTimeout(Lines.TIMEOUT_MILLIS);
        request.setReadTimeout(Lines.TIMEOUT_MILLIS);
        request.setRequestProperty("x-tidepool-key", key);
        int status;
        ByteArrayOutputStream text = new ByteArrayOutputStream();
        try {
            status = request.getResponseCode();
            try (InputStream body = status == HttpURLConnection.HTTP_OK ? request.getInputStream() : request.getErrorStream()) {
                if (body != null) {
                    Streams.transfer(body, text);
                }
            }
        } catch (IOException error) {
            throw new IOException("the Cluster's gateway does not answer (" + error + ")", error);
        }
        switch (status) {
            case HttpURLConnection.HTTP_OK:
                return text.toString("UTF-8");
            case HttpURLConnection.HTTP_FORBIDDEN:
            case HttpURLConnection.HTTP_CONFLICT:
                throw new Unavailable(text.toString("UTF-8"));
            default:
                throw new IOException(text.toString("UTF-8"));
        }
    }

    /** Waiting would be of no use. */
    static final class Unavailable extends Exception {
        private static final long serialVersionUID = 1;

        Unavailable(String why) {
            super(why);
        }
    }
}
