package jakarta.servlet;

public interface ServletRequest {
    String getRemoteAddr();

    String getLocalAddr();
}
