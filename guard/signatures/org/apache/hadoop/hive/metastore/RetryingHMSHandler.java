package org.apache.hadoop.hive.metastore;

import org.apache.hadoop.hive.conf.HiveConf;

public class RetryingHMSHandler {
    public static native IHMSHandler getProxy(HiveConf conf, IHMSHandler handler, boolean isLocal);
}
