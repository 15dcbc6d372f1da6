apiVersion: v2
name: tidepool
description: Autoscales shared Apache Spark standalone clusters without losing a task
type: application
# `make generate` copies these from Cargo.toml.
version: 0.1.0
appVersion: "0.1.0"
# Tested on 1.29 and 1.34. The CRDs' rules use CEL's quantity library, which older versions lack.
kubeVersion: ">=1.29.0-0"
keywords: [spark, autoscaling, operator, rdma]
annotations:
  artifacthub.io/license: Apache-2.0
