package javax.servlet;

public interface ServletRequest {
    String getRemoteAddr();

    String getLocalAddr();
}
