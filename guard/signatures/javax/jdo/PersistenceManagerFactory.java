package javax.jdo;

public interface PersistenceManagerFactory {
    PersistenceManager getPersistenceManager();

    void close();
}
