{{ config(materialized='table') }}

SELECT o_custkey, sum(o_totalprice) AS total FROM {{ source('lake', 'orders') }} GROUP BY o_custkey
