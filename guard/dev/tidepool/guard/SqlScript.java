package dev.tidepool.guard;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Splits a file of SQL at its semicolons, but for those in quotes, in comments and in a `BEGIN … END` block. */
final class SqlScript {
    /** These follow an `END` that closes no `BEGIN`. */
    private static final List<String> OTHER_ENDS = Arrays.asList("CASE", "IF", "WHILE", "LOOP", "REPEAT", "FOR");
    private static final List<String> BEFORE_END = Arrays.asList(";", "BEGIN", "ATOMIC");
    private static final List<String> BEFORE_COLUMN = Arrays.asList(".", ",", "(", "AS", "SELECT", "BY", "WHERE", "AND", "OR");
    private static final Pattern WORD = Pattern.compile("\\w+");
    private static final Pattern DOLLAR_QUOTE = Pattern.compile("\\$[A-Za-z_]*\\$");

    private final String text;
    private int at;
    /** `SET` would take a comment after this for part of its value. */
    private int endOfLastToken;

    private SqlScript(String text) {
        this.text = text;
    }

    static List<Statement> split(String text) {
        SqlScript script = new SqlScript(text);
        List<Statement> statements = new ArrayList<>();
        while (script.skipBlanks()) {
            int start = script.at;
            List<String> tokens = script.tokensOfStatement();
            if (!tokens.isEmpty()) {
                statements.add(new Statement(script.lineAt(start), text.substring(start, script.endOfLastToken), tokens));
            }
            script.at++;
        }
        return statements;
    }

    /** Stops at the statement's semicolon, or at the end. */
    private List<String> tokensOfStatement() {
        List<String> tokens = new ArrayList<>();
        while (skipBlanks() && (text.charAt(at) != ';' || isInBlock(tokens))) {
            int start = at;
            at = endOfToken();
            endOfLastToken = at;
            tokens.add(text.substring(start, at));
        }
        return tokens;
    }

    private static boolean isInBlock(List<String> tokens) {
        // A block may have a label.
        int first = word(tokens, 1).equals(":") ? 2 : 0;
        if (!word(tokens, first).equals("BEGIN") || word(tokens, first + 1).matches("|TRANSACTION")) {
            return false;
        }
        // Neither word is reserved, so a column may have it as its name.
        int depth = 0;
        for (int index = first; index < tokens.size(); index++) {
            String before = word(tokens, index - 1);
            String after = word(tokens, index + 1);
            if (word(tokens, index).equals("BEGIN") && !BEFORE_COLUMN.contains(before) && after.matches("\\w+")) {
                depth++;
            } else if (word(tokens, index).equals("END") && BEFORE_END.contains(before) && !OTHER_ENDS.contains(after)) {
                depth--;
            }
        }
        return depth > 0;
    }

    private static String word(List<String> tokens, int index) {
        return index < 0 || index >= tokens.size() ? "" : tokens.get(index).toUpperCase(Locale.ROOT);
    }

    private int endOfToken() {
        char first = text.charAt(at);
        if (first == '\'' || first == '"' || first == '`') {
            return endOfQuote(at, first != '`');
        }
        if (Character.toUpperCase(first) == 'R' && (text.startsWith("'", at + 1) || text.startsWith("\"", at + 1))) {
            return endOfQuote(at + 1, false);
        }
        Matcher dollars = DOLLAR_QUOTE.matcher(text).region(at, text.length());
        if (dollars.lookingAt() && text.indexOf(dollars.group(), dollars.end()) >= 0) {
            return text.indexOf(dollars.group(), dollars.end()) + dollars.group().length();
        }
        Matcher word = WORD.matcher(text).region(at, text.length());
        return word.lookingAt() ? word.end() : at + 1;
    }

    private int endOfQuote(int start, boolean hasEscapes) {
        for (int index = start + 1; index < text.length(); index++) {
            if (hasEscapes && text.charAt(index) == '\\') {
                index++;
            } else if (text.charAt(index) == text.charAt(start)) {
                return index + 1;
            }
        }
        throw new IllegalArgumentException("the quote that begins in line " + lineAt(start) + " has no end");
    }

    /** Passes over white space and comments, and says whether anything follows. */
    private boolean skipBlanks() {
        while (at < text.length()) {
            if (text.startsWith("--", at)) {
                int end = text.indexOf('\n', at);
                at = end < 0 ? text.length() : end;
            } else if (text.startsWith("/*", at)) {
                skipComment();
            } else if (Character.isWhitespace(text.charAt(at)) || Character.isSpaceChar(text.charAt(at))) {
                at++;
            } else {
                return true;
            }
        }
        return false;
    }

    /** In Spark's SQL, comments nest. */
    private void skipComment() {
        int start = at;
        int depth = 0;
        do {
            if (at >= text.length()) {
                throw new IllegalArgumentException("the comment that begins in line " + lineAt(start) + " has no end");
            }
            boolean opens = text.startsWith("/*", at) && (at == start || !text.startsWith("/*+", at));
            boolean closes = text.startsWith("*/", at);
            depth += opens ? 1 : closes ? -1 : 0;
            at += opens || closes ? 2 : 1;
        } while (depth > 0);
    }

    private int lineAt(int index) {
        return 1 + (int) text.substring(0, index).chars().filter(letter -> letter == '\n').count();
    }

    static final class Statement {
        final int line;
        final String text;
        /** The words that follow a colon. Some are no parameters, such as a field's type in `STRUCT<a:INT>`. */
        final Set<String> markers = new HashSet<>();

        private Statement(int line, String text, List<String> tokens) {
            this.line = line;
            this.text = text;
            for (int index = 1; index < tokens.size(); index++) {
                if (tokens.get(index - 1).equals(":")) {
                    markers.add(tokens.get(index));
                }
            }
        }
    }
}
