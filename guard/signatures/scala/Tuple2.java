package scala;

public class Tuple2<A, B> {
    public native A _1();

    public native B _2();
}
