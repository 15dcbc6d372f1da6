# A SQL job as an Application.
#   tidepool logs report --follow
apiVersion: v1
kind: ConfigMap
metadata:
  name: report
data:
  report.sql: |
    SELECT o_year, count(*) AS orders FROM orders WHERE o_year >= CAST(:since AS INT) GROUP BY o_year ORDER BY o_year;
---
apiVersion: tidepool.dev/v1alpha1
kind: Application
metadata:
  name: report
spec:
  cluster: lake
  main: report.sql
  arguments: [since=1997]
  files: {configMap: report}
