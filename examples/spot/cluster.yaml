# Spot workers where there are any, and on-demand workers when none starts in time.
# The label is Karpenter's; use your provider's, and tolerate its spot taint if it has one.
apiVersion: tidepool.dev/v1alpha1
kind: Cluster
metadata:
  name: thrifty
spec:
  image: apache/spark:4.3.0
  master:
    podTemplate: &on-demand
      spec:
        nodeSelector: {karpenter.sh/capacity-type: on-demand}
  workerGroups:
    - name: spot
      max: 40
      cores: 4
      memory: 8Gi
      # Longer than a new node takes to join.
      startTimeout: 3m
      podTemplate:
        spec:
          nodeSelector: {karpenter.sh/capacity-type: spot}
    - name: on-demand
      max: 10
      cores: 4
      memory: 8Gi
      podTemplate: *on-demand
