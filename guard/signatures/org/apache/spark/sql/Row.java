package org.apache.spark.sql;

public interface Row {
    String getString(int index);
}
