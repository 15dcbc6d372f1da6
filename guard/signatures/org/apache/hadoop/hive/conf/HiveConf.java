package org.apache.hadoop.hive.conf;

import org.apache.hadoop.conf.Configuration;

public class HiveConf extends Configuration {
    public HiveConf(Configuration beneath, Class<?> owner) {}
}
