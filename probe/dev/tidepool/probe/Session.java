package dev.tidepool.probe;

import java.io.IOException;
import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.lang.instrument.UnmodifiableClassException;
import java.net.Socket;
import java.net.URL;
import java.net.URLClassLoader;
import java.security.ProtectionDomain;
import java.util.Arrays;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiFunction;
import java.util.function.ToIntBiFunction;
import java.util.regex.Pattern;

/** One timing. It ends when its time is up, when its connection does, or with the JVM, and then it replies. */
final class Session implements Runnable, ClassFileTransformer {
    private static Class<?> weaverClass;

    private final Instrumentation instrumentation;
    private final Socket socket;
    private final int seconds;
    private final int argument;
    private final Set<String> classes;
    private final Pattern methods;
    private final Calls calls = new Calls();
    /** Lines of the reply, beside those with figures. */
    private final Set<String> seen = ConcurrentHashMap.newKeySet();
    private volatile boolean isRefused;
    private BiFunction<byte[], ToIntBiFunction<String, String>, byte[]> weaver;

    /** Takes the seconds, the number of an argument or 0, a class without Scala's `$`, and a name with wildcards. */
    Session(Instrumentation instrumentation, Socket socket, String[] words) {
        this.instrumentation = instrumentation;
        this.socket = socket;
        seconds = Integer.parseInt(words[0]);
        argument = Integer.parseInt(words[1]);
        classes = Set.of(words[2], words[2] + "$");
        methods = Pattern.compile(words[3].replace("$", "\\$").replace("*", ".*"));
    }

    @Override
    public void run() {
        Thread atExit = new Thread(this::reply);
        try {
            if (!Calls.CURRENT.compareAndSet(null, calls)) {
                refuse("another profile times its methods: try again when that has ended");
                return;
            }
            weaver = weaver(argument);
            Runtime.getRuntime().addShutdownHook(atExit);
            time();
            Runtime.getRuntime().removeShutdownHook(atExit);
        } catch (IllegalStateException exiting) {
            // What has been counted stands.
        } catch (Exception | LinkageError | InternalError error) {
            refuse("it cannot be changed: " + error);
        } finally {
            Calls.CURRENT.compareAndSet(calls, null);
            reply();
        }
    }

    private void time() throws UnmodifiableClassException {
        instrumentation.addTransformer(this, true);
        try {
            retransform();
            Thread.currentThread().setName("tidepool-timing");
            socket.setSoTimeout(Math.max(1, seconds * 1000));
            if (!isRefused) socket.getInputStream().read();
        } catch (IOException over) {
            // The time is up, or the agent has gone.
        } finally {
            instrumentation.removeTransformer(this);
            retransform();
        }
    }

    private void retransform() throws UnmodifiableClassException {
        Class<?>[] loaded = Arrays.stream(instrumentation.getAllLoadedClasses())
                .filter(each -> classes.contains(each.getName()))
                .toArray(Class<?>[]::new);
        if (loaded.length > 0) instrumentation.retransformClasses(loaded);
    }

    @Override
    public byte[] transform(ClassLoader loader, String path, Class<?> old, ProtectionDomain domain, byte[] bytes) {
        String name = path == null ? "" : path.replace('/', '.');
        if (!classes.contains(name)) return null;
        seen.add("class");
        try {
            if (loader == null || loader == ClassLoader.getPlatformClassLoader() || name.startsWith("dev.tidepool.probe.")) {
                refuse(name + " is part of the JDK, which the timing itself runs on: name a method that calls it");
            } else if (Class.forName(Calls.class.getName(), false, loader) == Calls.class) {
                byte[] woven = weaver.apply(bytes, (method, descriptor) -> number(name, method, descriptor));
                return isRefused ? null : woven;
            }
        } catch (ClassNotFoundException error) {
            refuse("the loader of " + name + " cannot see the class path: name a method that calls it");
        } catch (RuntimeException | LinkageError error) {
            refuse(name + " cannot be changed: " + error);
        }
        return null;
    }

    /** What a method tells its calls by, or -1 if it is left alone. */
    private int number(String owner, String method, String descriptor) {
        seen.add("declares\t" + method);
        if (!methods.matcher(method).matches()) return -1;
        int number = calls.number(owner + "." + method + "\t" + descriptor);
        if (number < 0) refuse("it matches more than " + Calls.MOST_METHODS + " methods: give more of the name");
        return number;
    }

    private void refuse(String why) {
        isRefused = true;
        seen.add("refused\t" + Calls.line(why));
    }

    private synchronized void reply() {
        if (!socket.isClosed()) Probe.reply(socket, String.join("\n", seen) + "\n" + calls.report() + "end");
    }

    /** ASM has a loader of its own, so neither it nor a job's copy meets the other. */
    @SuppressWarnings("unchecked")
    private static BiFunction<byte[], ToIntBiFunction<String, String>, byte[]> weaver(int argument) throws Exception {
        if (weaverClass == null) {
            URL jar = Session.class.getProtectionDomain().getCodeSource().getLocation();
            URL[] folder = {java.net.URI.create("jar:" + jar + "!/isolated/").toURL()};
            weaverClass = new URLClassLoader(folder, ClassLoader.getPlatformClassLoader())
                    .loadClass("dev.tidepool.probe.Weaver");
        }
        return (BiFunction<byte[], ToIntBiFunction<String, String>, byte[]>)
                weaverClass.getConstructor(int.class).newInstance(argument);
    }
}
