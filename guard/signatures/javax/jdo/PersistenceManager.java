package javax.jdo;

public interface PersistenceManager {
    <T> Extent<T> getExtent(Class<T> stored);

    void close();
}
