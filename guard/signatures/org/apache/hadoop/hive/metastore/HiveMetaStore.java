package org.apache.hadoop.hive.metastore;

import org.apache.hadoop.hive.conf.HiveConf;

public class HiveMetaStore {
    public static class HMSHandler implements IHMSHandler {
        public HMSHandler(String name, HiveConf conf, boolean initialises) {}

        @Override
        public native void shutdown();
    }
}
