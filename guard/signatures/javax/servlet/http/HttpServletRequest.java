package javax.servlet.http;

public interface HttpServletRequest {
    String getHeader(String name);
}
