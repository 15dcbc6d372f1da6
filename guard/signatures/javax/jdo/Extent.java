package javax.jdo;

public interface Extent<T> {}
