package org.apache.spark.api.plugin;

import java.util.Map;

public interface ExecutorPlugin {
    void init(PluginContext context, Map<String, String> fromDriver);

    void onTaskStart();
}
