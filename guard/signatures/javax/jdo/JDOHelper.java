package javax.jdo;

import java.util.Map;

public class JDOHelper {
    public static native PersistenceManagerFactory getPersistenceManagerFactory(Map<?, ?> settings);
}
