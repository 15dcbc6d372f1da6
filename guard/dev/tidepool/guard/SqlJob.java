package dev.tidepool.guard;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.CharacterCodingException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/**
 * Runs the statements of a file in order, and prints each result as lines of tab-separated values under a heading. Its
 * arguments are the file, and then `NAME=VALUE` for each parameter.
 */
public final class SqlJob {
    private SqlJob() {}

    public static void main(String[] arguments) throws IOException {
        Path file = Paths.get(arguments[0]);
        List<SqlScript.Statement> statements = SqlScript.split(read(file));
        if (statements.isEmpty()) {
            throw new IllegalArgumentException(file + " has no statement");
        }
        Map<String, Object> parameters = parameters(Arrays.copyOfRange(arguments, 1, arguments.length), statements);
        PrintStream output = new PrintStream(new BufferedOutputStream(System.out), false, "UTF-8");
        SparkSession spark = SparkSession.builder().getOrCreate();
        for (SqlScript.Statement statement : statements) {
            Map<String, Object> used = new HashMap<>(parameters);
            used.keySet().retainAll(statement.markers);
            try {
                print(used.isEmpty() ? spark.sql(statement.text) : spark.sql(statement.text, used), output);
            } catch (Exception error) {
                throw new StatementFailed(file + ", line " + statement.line, error);
            } finally {
                output.flush();
            }
        }
        spark.stop();
    }

    private static String read(Path file) throws IOException {
        try {
            return String.join("\n", Files.readAllLines(file)).replaceFirst("^\uFEFF", "");
        } catch (CharacterCodingException error) {
            throw new IllegalArgumentException(file + " is not in UTF-8: save it in that encoding");
        }
    }

    /** The operator has checked their form. An error never shows a value, which may be a secret. */
    private static Map<String, Object> parameters(String[] arguments, List<SqlScript.Statement> statements) {
        Map<String, Object> parameters = new HashMap<>();
        for (String argument : arguments) {
            String[] parts = argument.split("=", 2);
            if (statements.stream().noneMatch(statement -> statement.markers.contains(parts[0]))) {
                throw new IllegalArgumentException(
                        "no statement has the parameter :" + parts[0] + ", outside quotes: check its spelling, or leave it out");
            }
            parameters.put(parts[0], parts[1]);
        }
        return parameters;
    }

    /** Spark turns the values into text, so that a time is in the session's zone. Only one partition is held at a time. */
    private static void print(Dataset<Row> result, PrintStream output) {
        String[] heading = result.columns();
        if (heading.length == 0) {
            return;
        }
        String[] names = new String[heading.length];
        Arrays.setAll(names, index -> "c" + index);
        String[] casts = Arrays.stream(names).map(name -> "CAST(" + name + " AS STRING)").toArray(String[]::new);
        Iterator<Row> rows = result.toDF(names).selectExpr(casts).toLocalIterator();
        // A query that fails has no heading.
        rows.hasNext();
        output.println(line(heading));
        while (rows.hasNext()) {
            Row row = rows.next();
            String[] values = new String[heading.length];
            Arrays.setAll(values, row::getString);
            output.println(line(values));
        }
        output.println();
    }

    private static String line(String[] values) {
        StringJoiner line = new StringJoiner("\t");
        for (String value : values) {
            line.add(value == null ? "NULL" : value.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r"));
        }
        return line.toString();
    }

    private static final class StatementFailed extends RuntimeException {
        private static final long serialVersionUID = 1;

        StatementFailed(String place, Exception cause) {
            super(place, cause);
        }

        /** The Application's status begins with this. */
        @Override
        public String toString() {
            return "the statement at " + getMessage() + " failed";
        }
    }
}
