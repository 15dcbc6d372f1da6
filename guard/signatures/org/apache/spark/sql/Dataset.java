package org.apache.spark.sql;

import java.util.Iterator;

public class Dataset<T> {
    public native String[] columns();

    public native Dataset<Row> toDF(String... names);

    public native Dataset<Row> selectExpr(String... expressions);

    public native Iterator<T> toLocalIterator();
}
