package org.apache.hadoop.hive.metastore.api;

import org.apache.thrift.TProcessor;

public class ThriftHiveMetastore {
    public interface Iface {}

    public static class Processor implements TProcessor {
        public Processor(Iface handler) {}
    }
}
