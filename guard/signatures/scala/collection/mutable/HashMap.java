package scala.collection.mutable;

import scala.Option;

public class HashMap<K, V> {
    public native Option<V> put(K key, V value);
}
