-- Makes the table that the other examples read. It can run again and again.
--   tidepool submit --cluster lake load.sql rows=1000
CREATE TABLE IF NOT EXISTS orders (o_orderkey BIGINT, o_custkey BIGINT, o_totalprice DECIMAL(15, 2), o_year INT)
USING parquet PARTITIONED BY (o_year);

INSERT OVERWRITE orders
SELECT id, id % 100, id * 2.5, 1992 + id % 7 FROM range(0, 1000000, 1, 2) WHERE id < CAST(:rows AS INT);
