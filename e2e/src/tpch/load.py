from pyspark.sql import SparkSession
from pyspark.sql.functions import year

spark = SparkSession.builder.getOrCreate()
for name in ["region", "nation", "supplier", "customer", "part", "partsupp"]:
    spark.read.parquet(f"/tpch/{name}.parquet").write.mode("overwrite").saveAsTable(name)
for name, date, column in [("orders", "o_orderdate", "o_year"), ("lineitem", "l_shipdate", "l_year")]:
    rows = spark.read.parquet(f"/tpch/{name}.parquet").withColumn(column, year(date))
    rows.write.mode("overwrite").partitionBy(column).saveAsTable(name)
