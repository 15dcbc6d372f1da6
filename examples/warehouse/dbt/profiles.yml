lake:
  target: tidepool
  outputs:
    tidepool:
      type: spark
      # The session is that of SPARK_REMOTE. dbt insists on a host, and does not use it.
      method: session
      host: unused
      schema: shop
