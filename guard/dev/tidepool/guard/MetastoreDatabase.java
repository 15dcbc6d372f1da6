package dev.tidepool.guard;

import java.io.IOException;
import java.net.URLEncoder;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Properties;
import javax.jdo.JDOHelper;
import javax.jdo.PersistenceManager;
import javax.jdo.PersistenceManagerFactory;
import org.apache.hadoop.hive.conf.HiveConf;

/** Where the metastore keeps its catalog: in Hive 2.3's own schema, which every supported Spark has. */
final class MetastoreDatabase {
    /** The setting with the place of the tables. */
    static final String LOCATION = "hive.metastore.warehouse.dir";
    private static final String DERBY = "jdbc:derby:";
    /** Derby's code for a database of a later version than its own. */
    private static final String TOO_NEW = "XSLAN";
    private static final long OUTAGE_MILLIS = 30_000;
    private static final String[] HIVES_CLASSES = {
        "MDatabase", "MSerDeInfo", "MColumnDescriptor", "MStringList", "MStorageDescriptor", "MTable", "MPartition",
        "MIndex", "MType", "MConstraint", "MFunction", "MRole", "MRoleMap", "MGlobalPrivilege", "MDBPrivilege",
        "MTablePrivilege", "MPartitionPrivilege", "MTableColumnPrivilege", "MPartitionColumnPrivilege", "MPartitionEvent",
        "MTableColumnStatistics", "MPartitionColumnStatistics", "MVersionTable",
    };

    /** Closing it would give up the lock. */
    private static FileChannel lockFile;

    private final String driver;
    private final String url;
    private final String user;
    private final String password;
    /** How an error with it begins. */
    private final String subject;
    private long answeredAt = System.currentTimeMillis();

    private MetastoreDatabase(String driver, String url, String user, String password, String subject) {
        this.driver = driver;
        this.url = url;
        this.user = user;
        this.password = password;
        this.subject = subject;
    }

    /** It waits for a lock on the folder, since a volume that two nodes can mount may have a server that is only cut off. */
    static MetastoreDatabase embedded(Path folder) throws IOException, SQLException {
        lockFile = FileChannel.open(folder.resolve("lock"), StandardOpenOption.CREATE, StandardOpenOption.WRITE);
        if (lockFile.tryLock() == null) {
            System.err.println("Waiting: another metastore has this volume");
            lockFile.lock();
        }
        System.setProperty("derby.stream.error.field", "java.lang.System.err");
        Path database = folder.resolve("derby");
        if (!Files.exists(database)) {
            // Derby cannot open a database whose creation was cut short, so only a whole one gets the name.
            Path draft = folder.resolve("draft-" + System.currentTimeMillis());
            derby(draft + ";create=true").connect().close();
            derby(draft.toString()).close();
            Files.move(draft, database);
        }
        return derby(database.toString());
    }

    private static MetastoreDatabase derby(String path) {
        return new MetastoreDatabase("org.apache.derby.jdbc.EmbeddedDriver", DERBY + path, "APP", "APP", "its embedded database");
    }

    /** The folder has the keys of the user's Secret. */
    static MetastoreDatabase postgresql(Path secret) throws IOException {
        String address = entry(secret, "host", null).trim() + ":" + entry(secret, "port", "5432").trim();
        String name = URLEncoder.encode(entry(secret, "dbname", null).trim(), "UTF-8");
        String sslMode = URLEncoder.encode(entry(secret, "sslmode", "prefer").trim(), "UTF-8");
        String url = "jdbc:postgresql://" + address + "/" + name + "?loginTimeout=8&tcpKeepAlive=true&sslmode=" + sslMode;
        // A Secret that was made from a file has the end of its line.
        String password = entry(secret, "password", null).replaceFirst("\r?\n$", "");
        return new MetastoreDatabase("org.postgresql.Driver", url, entry(secret, "username", null).trim(), password, "PostgreSQL at " + address);
    }

    private static String entry(Path secret, String key, String otherwise) throws IOException {
        if (Files.exists(secret.resolve(key))) {
            return new String(Files.readAllBytes(secret.resolve(key)), StandardCharsets.UTF_8);
        }
        if (otherwise == null) {
            throw new Fault("the Secret of spec.warehouse.metastore.databaseSecretRef is missing, or has no key " + key
                    + ": it needs host, dbname, username and password");
        }
        return otherwise;
    }

    /** Makes the tables that are missing, and points Hive at them. */
    void prepare(HiveConf conf) throws IOException, SQLException, ClassNotFoundException {
        Properties settings = new Properties();
        settings.setProperty("javax.jdo.option.ConnectionDriverName", driver);
        settings.setProperty("javax.jdo.option.ConnectionURL", url);
        settings.setProperty("javax.jdo.option.ConnectionUserName", user);
        settings.setProperty("javax.jdo.option.ConnectionPassword", password);
        settings.setProperty("datanucleus.connectionPoolingType", "HikariCP");
        for (String key : settings.stringPropertyNames()) {
            conf.set(key, settings.getProperty(key));
        }
        conf.set("hive.metastore.uris", "");
        conf.set("hive.metastore.schema.verification", "false");
        conf.set("hive.metastore.schema.verification.record.version", "false");
        conf.set("datanucleus.schema.autoCreateAll", "false");
        if (!hasSchema()) {
            createSchema(settings);
        }
        moveEmptyDefault(conf.get(LOCATION));
    }

    /** Hive takes the place of the database `default` only at its very first start, which may have had the wrong storage. */
    private void moveEmptyDefault(String location) throws IOException, SQLException {
        String update = "UPDATE \"DBS\" SET \"DB_LOCATION_URI\" = ? WHERE \"NAME\" = 'default'"
                + " AND NOT EXISTS (SELECT 1 FROM \"TBLS\" WHERE \"TBLS\".\"DB_ID\" = \"DBS\".\"DB_ID\")";
        try (Connection connection = connect(); PreparedStatement statement = connection.prepareStatement(update)) {
            statement.setString(1, location);
            statement.executeUpdate();
        }
    }

    boolean hasTablesUnder(String location) throws IOException, SQLException {
        try (Connection connection = connect();
                PreparedStatement statement = connection.prepareStatement("SELECT 1 FROM \"SDS\" WHERE \"LOCATION\" LIKE ?")) {
            statement.setString(1, location + "/%");
            statement.setMaxRows(1);
            try (ResultSet rows = statement.executeQuery()) {
                return rows.next();
            }
        }
    }

    /** The last of the tables is made last. */
    private boolean hasSchema() throws IOException, SQLException {
        try (Connection connection = connect();
                ResultSet found = connection.getMetaData().getTables(null, connection.getSchema(), "VERSION", null)) {
            return found.next();
        }
    }

    /** Hive would make each table at its first use, on a second connection, while a transaction may hold the locks for that. */
    private static void createSchema(Properties connection) throws ClassNotFoundException {
        System.err.println("Making the catalog's tables");
        Properties settings = new Properties();
        settings.putAll(connection);
        settings.setProperty("javax.jdo.PersistenceManagerFactoryClass", "org.datanucleus.api.jdo.JDOPersistenceManagerFactory");
        settings.setProperty("datanucleus.connectionPoolingType", "None");
        settings.setProperty("datanucleus.identifierFactory", "datanucleus1");
        settings.setProperty("datanucleus.rdbms.useLegacyNativeValueStrategy", "true");
        settings.setProperty("datanucleus.schema.autoCreateAll", "true");
        PersistenceManagerFactory factory = JDOHelper.getPersistenceManagerFactory(settings);
        PersistenceManager manager = factory.getPersistenceManager();
        for (String name : HIVES_CLASSES) {
            manager.getExtent(Class.forName("org.apache.hadoop.hive.metastore.model." + name));
        }
        manager.close();
        factory.close();
    }

    /** Fails once the database has been away for longer than a failover takes. */
    void check() throws IOException, SQLException {
        try {
            connect().close();
            answeredAt = System.currentTimeMillis();
        } catch (Fault away) {
            if (System.currentTimeMillis() - answeredAt >= OUTAGE_MILLIS) {
                throw away;
            }
        }
    }

    private Connection connect() throws Fault {
        try {
            Class.forName(driver);
            return DriverManager.getConnection(url, user, password);
        } catch (ClassNotFoundException missing) {
            throw new Fault("the image has no " + driver);
        } catch (SQLException error) {
            SQLException cause = error.getNextException() == null ? error : error.getNextException();
            if (TOO_NEW.equals(cause.getSQLState())) {
                throw new Fault("its embedded database was made under Spark 4, and Spark 3 cannot open it. It is unharmed: go back to Spark 4");
            }
            throw new Fault("it cannot use " + subject + ": " + cause.getMessage());
        }
    }

    /** Leaves an embedded database with nothing to recover, so that its files can be copied. */
    void close() {
        try {
            if (url.startsWith(DERBY)) {
                DriverManager.getConnection(url + ";shutdown=true", user, password);
            }
        } catch (SQLException done) {
            // Derby reports a shutdown in this way.
        }
    }

    /** Its message is fit for the Cluster's status. */
    static final class Fault extends IOException {
        private static final long serialVersionUID = 1;

        Fault(String message) {
            super(message);
        }
    }
}
