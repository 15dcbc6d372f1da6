sources:
  - name: lake
    schema: default
    tables: [{name: orders}]
models:
  - name: spending
    columns:
      - name: o_custkey
        data_tests: [unique]
