"""Does a little of what most jobs do, so that the JVM lists the classes that they load."""

from urllib.request import urlopen

from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
rows = spark.range(100).selectExpr(
    "id", "id % 7 as k", "concat('n', id) as name", "id / 3 as x", "now() as t"
)
rows.write.partitionBy("k").parquet("parquet")
rows.write.csv("csv", header=True)
rows.write.json("json")
spark.read.parquet("parquet").createTempView("a")
spark.read.csv("csv", header=True, inferSchema=True).createTempView("b")
spark.read.json("json").cache().createTempView("c")
for query in (
    "select k, count(*), sum(x), avg(id), count(distinct name) from a where id > 1 group by k order by k",
    "select id % 9 as k, count(*), sum(id), max(id) from range(9999) group by 1 order by 1",
    "select /*+ merge(b) */ a.k, b.name from a join b using (id) join c using (name) where b.name like 'n%'",
    "with r as (select *, rank() over (partition by k order by x) as n from a) select * from r where n = 1",
):
    spark.sql(query).collect()
spark.createDataFrame([(1, "a")], "id int, name string").union(rows.select("id", "name")).distinct().show()
spark.sparkContext.range(9).map(lambda n: (n % 2, n)).reduceByKey(max).collect()
# What the operator asks every driver.
ui, name = spark.sparkContext.uiWebUrl, spark.sparkContext.applicationId
for question in ("stages?status=complete", "environment", "allexecutors"):
    urlopen(f"{ui}/api/v1/applications/{name}/{question}").read()
urlopen(f"{ui}/metrics/json/").read()
spark.stop()
