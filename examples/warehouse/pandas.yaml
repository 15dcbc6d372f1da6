# A pandas UDF. Its packages are those of the Cluster's `python.requirements`.
#   tidepool logs pandas --follow
apiVersion: v1
kind: ConfigMap
metadata:
  name: pandas
data:
  udf.py: |
    import pandas
    from pyspark.sql import SparkSession
    from pyspark.sql.functions import pandas_udf

    spark = SparkSession.builder.getOrCreate()

    @pandas_udf("long")
    def square(numbers: pandas.Series) -> pandas.Series:
        return numbers * numbers

    print(f"The squares add up to {spark.range(100).select(square('id')).groupBy().sum().first()[0]}.")
---
apiVersion: tidepool.dev/v1alpha1
kind: Application
metadata:
  name: pandas
spec:
  cluster: lake
  main: udf.py
  files: {configMap: pandas}
