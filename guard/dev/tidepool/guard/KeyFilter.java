package dev.tidepool.guard;

import java.io.IOException;
import java.math.BigInteger;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Arrays;
import java.util.List;
import org.glassfish.jersey.servlet.ServletContainer;

/**
 * Closes the pages of a master, a worker, a driver or the history server to callers who lack the Cluster's key. A call
 * over loopback passes, since it comes from inside the pod or through a port-forward that Kubernetes has allowed.
 *
 * <p>Spark 3 wants a `javax.servlet.Filter` and Spark 4 a `jakarta.servlet.Filter`, and the operator does not know which
 * an image has. Jersey's class is the right one in each, so this extends it, and replaces every method of both kinds.
 * Nothing of Jersey's runs.
 */
public final class KeyFilter extends ServletContainer {
    private static final String HEADER = "X-Tidepool-Key";
    private static final int FORBIDDEN = 403;
    private static final String REFUSAL = "This page needs the Cluster's key. Use `tidepool ui`, or a port-forward to this pod.";
    /** Not all of 127.0.0.0/8: a service mesh forwards strangers' calls from other addresses in it. */
    private static final List<String> LOOPBACK = Arrays.asList("127.0.0.1", "0:0:0:0:0:0:0:1", "[0:0:0:0:0:0:0:1]");

    /** The key's SHA-256. */
    private String digest;
    /** A file that has another while the operator has lost that key. */
    private String successor;

    public void init(javax.servlet.FilterConfig config) {
        digest = config.getInitParameter("digest");
        successor = config.getInitParameter("successor");
    }

    public void doFilter(javax.servlet.ServletRequest request, javax.servlet.ServletResponse response,
            javax.servlet.FilterChain chain) {
        String key = ((javax.servlet.http.HttpServletRequest) request).getHeader(HEADER);
        if (admits(key, request.getRemoteAddr(), request.getLocalAddr())) {
            chain.doFilter(request, response);
        } else {
            ((javax.servlet.http.HttpServletResponse) response).setStatus(FORBIDDEN);
            response.getWriter().println(REFUSAL);
        }
    }

    public void init(jakarta.servlet.FilterConfig config) {
        digest = config.getInitParameter("digest");
        successor = config.getInitParameter("successor");
    }

    public void doFilter(jakarta.servlet.ServletRequest request, jakarta.servlet.ServletResponse response,
            jakarta.servlet.FilterChain chain) {
        String key = ((jakarta.servlet.http.HttpServletRequest) request).getHeader(HEADER);
        if (admits(key, request.getRemoteAddr(), request.getLocalAddr())) {
            chain.doFilter(request, response);
        } else {
            ((jakarta.servlet.http.HttpServletResponse) response).setStatus(FORBIDDEN);
            response.getWriter().println(REFUSAL);
        }
    }

    public void destroy() {}

    private boolean admits(String key, String from, String to) {
        return isKey(key) || LOOPBACK.contains(from) && LOOPBACK.contains(to);
    }

    private boolean isKey(String key) {
        if (key == null) {
            return false;
        }
        try {
            byte[] bytes = MessageDigest.getInstance("SHA-256").digest(key.getBytes(StandardCharsets.UTF_8));
            String given = String.format("%064x", new BigInteger(1, bytes));
            return given.equals(digest) || successor != null && Files.readAllLines(Paths.get(successor)).contains(given);
        } catch (IOException | NoSuchAlgorithmException error) {
            return false;
        }
    }
}
