package org.apache.hadoop.hive.metastore;

import org.apache.hadoop.hive.metastore.api.ThriftHiveMetastore;

public interface IHMSHandler extends ThriftHiveMetastore.Iface {
    void shutdown();
}
