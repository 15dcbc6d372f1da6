package dev.tidepool.guard;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.math.BigDecimal;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.Base64;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.StringJoiner;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import scala.Tuple2;

/**
 * Runs the statements of a file in order, and prints each result as lines of tab-separated values under a heading. Its
 * arguments are the file, and then `NAME=VALUE` for each parameter.
 */
public final class SqlJob {
    private SqlJob() {}

    public static void main(String[] arguments) throws IOException {
        Path file = Paths.get(arguments[0]);
        Map<String, Object> parameters = new HashMap<>();
        // The operator has checked their form.
        for (String argument : Arrays.copyOfRange(arguments, 1, arguments.length)) {
            String[] parts = argument.split("=", 2);
            parameters.put(parts[0], parts[1]);
        }
        List<SqlScript.Statement> statements = statements(read(file), parameters.keySet());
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

    /**
     * A shared job has no JVM, so it has the Connect server call this. The script is in base64, and spaces part the names
     * of the parameters. The answer has a line for each statement: its line, its text in base64, and its markers. Or it
     * is an exclamation mark, and what is wrong.
     */
    public static String outline(String script, String parameters) {
        String text = new String(Base64.getDecoder().decode(script), StandardCharsets.UTF_8);
        List<String> names = parameters.isEmpty() ? Collections.emptyList() : Arrays.asList(parameters.split(" "));
        StringJoiner lines = new StringJoiner("\n");
        try {
            for (SqlScript.Statement statement : statements(text, names)) {
                String encoded = Base64.getEncoder().encodeToString(statement.text.getBytes(StandardCharsets.UTF_8));
                statement.markers.retainAll(names);
                lines.add(statement.line + " " + encoded + " " + String.join(" ", statement.markers));
            }
        } catch (IllegalArgumentException error) {
            return "!" + error.getMessage();
        }
        return lines.toString();
    }

    private static String read(Path file) throws IOException {
        try {
            return String.join("\n", Files.readAllLines(file)).replaceFirst("^\uFEFF", "");
        } catch (CharacterCodingException error) {
            throw new IllegalArgumentException(file + " is not in UTF-8: save it in that encoding");
        }
    }

    private static List<SqlScript.Statement> statements(String script, Collection<String> parameters) {
        List<SqlScript.Statement> statements = SqlScript.split(script);
        if (statements.isEmpty()) {
            throw new IllegalArgumentException("the file has no statement");
        }
        for (String name : parameters) {
            if (statements.stream().noneMatch(statement -> statement.markers.contains(name))) {
                throw new IllegalArgumentException(
                        "no statement has the parameter :" + name + ", outside quotes: check its spelling, or leave it out");
            }
        }
        return statements;
    }

    /** As in `spark-sql`, the whole result has to fit the driver's memory. */
    private static void print(Dataset<Row> result, PrintStream output) {
        Tuple2<String, String>[] columns = result.dtypes();
        if (columns.length == 0) {
            return;
        }
        String[] names = new String[columns.length];
        String[] texts = new String[columns.length];
        Arrays.setAll(names, index -> "c" + index);
        Arrays.setAll(texts, index -> asText(names[index], columns[index]._2()));
        List<Row> rows = result.toDF(names).selectExpr(texts).collectAsList();
        output.println(line(Arrays.stream(columns).map(Tuple2::_1).toArray()));
        for (Row row : rows) {
            Object[] values = new Object[columns.length];
            Arrays.setAll(values, row::get);
            output.println(line(values));
        }
        output.println();
    }

    /** Spark turns the values into text, so that a time is in the session's zone. But it may give a decimal an exponent. */
    private static String asText(String column, String type) {
        if (type.startsWith("DecimalType")) {
            return column;
        }
        return type.equals("BinaryType") ? "hex(" + column + ")" : "CAST(" + column + " AS STRING)";
    }

    private static String line(Object[] values) {
        StringJoiner line = new StringJoiner("\t");
        for (Object value : values) {
            String text = value instanceof BigDecimal ? ((BigDecimal) value).toPlainString() : Objects.toString(value, "NULL");
            line.add(text.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r"));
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
