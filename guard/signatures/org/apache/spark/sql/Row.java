package org.apache.spark.sql;

public interface Row {
    Object get(int index);
}
