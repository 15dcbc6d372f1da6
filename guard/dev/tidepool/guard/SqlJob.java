package dev.tidepool.guard;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.math.BigDecimal;
import java.nio.charset.CharacterCodingException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.Arrays;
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
