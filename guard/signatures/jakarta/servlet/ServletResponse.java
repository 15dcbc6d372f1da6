package jakarta.servlet;

public interface ServletResponse {
    java.io.PrintWriter getWriter();
}
