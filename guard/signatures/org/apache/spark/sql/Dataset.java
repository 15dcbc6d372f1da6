package org.apache.spark.sql;

import java.util.List;
import scala.Tuple2;

public class Dataset<T> {
    public native Tuple2<String, String>[] dtypes();

    public native Dataset<Row> toDF(String... names);

    public native Dataset<Row> selectExpr(String... expressions);

    public native List<T> collectAsList();
}
