package dev.tidepool.probe;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.atomic.LongAccumulator;
import java.util.concurrent.atomic.LongAdder;

/** The figures of one timing. Its two public methods are what a timed method calls. */
public final class Calls {
    static final int MOST_METHODS = 100;
    static final AtomicReference<Calls> CURRENT = new AtomicReference<>();
    private static final int MOST_VALUES = 2000;
    private static final int LONGEST_VALUE = 1000;
    private static final AtomicInteger NUMBERS = new AtomicInteger();
    private static final ThreadLocal<boolean[]> IS_DESCRIBING = ThreadLocal.withInitial(() -> new boolean[1]);

    /** No two timings share a number, since a call may outlast its own. */
    private final int first = NUMBERS.getAndAdd(MOST_METHODS);
    private final List<String> methods = new ArrayList<>();
    private final Timer[] timers = new Timer[MOST_METHODS];
    private final Map<String, long[]> values = new HashMap<>();
    /** The most that any value's count lacks. */
    private long shortfall;

    private static final class Timer {
        final LongAdder calls = new LongAdder();
        final LongAdder total = new LongAdder();
        final LongAccumulator least = new LongAccumulator(Math::min, Long.MAX_VALUE);
        final LongAccumulator most = new LongAccumulator(Math::max, 0);
    }

    Calls() {}

    synchronized int number(String method) {
        if (!methods.contains(method)) {
            if (methods.size() == MOST_METHODS) return -1;
            timers[methods.size()] = new Timer();
            methods.add(method);
        }
        return first + methods.indexOf(method);
    }

    private static Calls of(int number) {
        Calls current = CURRENT.get();
        return current != null && number >= current.first && number < current.first + MOST_METHODS ? current : null;
    }

    public static void ended(long start, int number) {
        long time = System.nanoTime() - start;
        Calls calls = of(number);
        if (calls == null) return;
        Timer timer = calls.timers[number - calls.first];
        timer.least.accumulate(time);
        timer.most.accumulate(time);
        timer.total.add(time);
        timer.calls.increment();
    }

    public static void given(Object argument, int number) {
        Calls calls = of(number);
        boolean[] isDescribing = IS_DESCRIBING.get();
        if (calls == null || isDescribing[0]) return;
        String text;
        isDescribing[0] = true;
        try {
            text = line(String.valueOf(argument));
        } catch (Throwable error) {
            text = "(its toString fails)";
        } finally {
            isDescribing[0] = false;
        }
        calls.count(number - calls.first + "\t" + text);
    }

    static String line(String text) {
        return text.substring(0, Math.min(text.length(), LONGEST_VALUE)).replace("\n", "\\n");
    }

    /** Misra and Gries' rule: a value that finds no room takes one from every count. The frequent ones outlast that. */
    private synchronized void count(String value) {
        if (values.size() < MOST_VALUES || values.containsKey(value)) {
            values.computeIfAbsent(value, key -> new long[1])[0]++;
        } else {
            values.values().removeIf(count -> --count[0] == 0);
            shortfall++;
        }
    }

    synchronized String report() {
        StringBuilder lines = new StringBuilder("shortfall\t" + shortfall + "\n");
        for (int at = 0; at < methods.size(); at++) {
            Timer timer = timers[at];
            lines.append("method\t" + methods.get(at) + "\t" + timer.calls + "\t" + timer.total);
            lines.append("\t" + timer.least + "\t" + timer.most + "\n");
        }
        values.forEach((value, count) -> lines.append("value\t" + count[0] + "\t" + value + "\n"));
        return lines.toString();
    }
}
