package dev.tidepool.probe;

import java.util.function.BiFunction;
import java.util.function.ToIntBiFunction;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassVisitor;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.Label;
import org.objectweb.asm.MethodVisitor;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.Type;
import org.objectweb.asm.commons.AdviceAdapter;

/** Puts calls to {@code Calls} around a class's methods. It loads no class, and cannot see the rest of the probe. */
public final class Weaver implements BiFunction<byte[], ToIntBiFunction<String, String>, byte[]> {
    private static final String CALLS = "dev/tidepool/probe/Calls";
    private static final int LEFT_ALONE = Opcodes.ACC_ABSTRACT | Opcodes.ACC_NATIVE | Opcodes.ACC_BRIDGE;
    private static final int MAJOR_VERSION = 7;

    private final int argument;

    /** Takes the number of the argument to count, from 1, or 0 for none. */
    public Weaver(int argument) {
        this.argument = argument;
    }

    /** {@code numbers} is asked about each method's name and descriptor, and gives -1 for one to leave alone. */
    @Override
    public byte[] apply(byte[] original, ToIntBiFunction<String, String> numbers) {
        // ASM refuses a version that is newer than itself, though no instruction has been added since Java 11.
        byte[] bytes = original.clone();
        bytes[MAJOR_VERSION] = (byte) Math.min(bytes[MAJOR_VERSION], Opcodes.V17);
        ClassReader reader = new ClassReader(bytes);
        ClassWriter writer = new ClassWriter(reader, ClassWriter.COMPUTE_MAXS);
        reader.accept(new ClassVisitor(Opcodes.ASM9, writer) {
            @Override
            public MethodVisitor visitMethod(int access, String name, String type, String generic, String[] thrown) {
                MethodVisitor next = super.visitMethod(access, name, type, generic, thrown);
                boolean fits = (access & LEFT_ALONE) == 0
                        && !name.startsWith("<")
                        && Type.getArgumentTypes(type).length >= argument;
                int number = fits ? numbers.applyAsInt(name, type) : -1;
                return number < 0 ? next : new Timed(next, access, name, type, number);
            }
        }, ClassReader.EXPAND_FRAMES);
        bytes = writer.toByteArray();
        bytes[MAJOR_VERSION] = original[MAJOR_VERSION];
        return bytes;
    }

    private final class Timed extends AdviceAdapter {
        private final int number;
        private final Label body = new Label();
        private int start;

        Timed(MethodVisitor next, int access, String name, String type, int number) {
            super(Opcodes.ASM9, next, access, name, type);
            this.number = number;
        }

        @Override
        protected void onMethodEnter() {
            if (argument > 0) {
                loadArg(argument - 1);
                valueOf(getArgumentTypes()[argument - 1]);
                push(number);
                visitMethodInsn(INVOKESTATIC, CALLS, "given", "(Ljava/lang/Object;I)V", false);
            }
            visitMethodInsn(INVOKESTATIC, "java/lang/System", "nanoTime", "()J", false);
            start = newLocal(Type.LONG_TYPE);
            storeLocal(start);
            visitLabel(body);
        }

        @Override
        protected void onMethodExit(int opcode) {
            if (opcode != ATHROW) end();
        }

        /** The last handler, so that it gets only what the method's own let out. */
        @Override
        public void visitMaxs(int stack, int locals) {
            Label handler = mark();
            visitTryCatchBlock(body, handler, handler, null);
            visitFrame(F_NEW, 0, new Object[0], 1, new Object[] {"java/lang/Throwable"});
            end();
            visitInsn(ATHROW);
            super.visitMaxs(stack, locals);
        }

        private void end() {
            loadLocal(start);
            push(number);
            visitMethodInsn(INVOKESTATIC, CALLS, "ended", "(JI)V", false);
        }
    }
}
