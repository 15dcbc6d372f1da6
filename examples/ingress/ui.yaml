# The UI of the Cluster in ../notebook, under a path. It asks for the Cluster's token, so serve it over HTTPS.
# If your controller has a login of its own, set `ui: {login: None}` on the Cluster.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shared-ui
spec:
  rules:
    - host: spark.example.com
      http:
        paths:
          - path: /shared
            pathType: Prefix
            backend:
              service: {name: shared-ui, port: {name: http}}
---
# Lets the controller reach the pages, and nothing else of the cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shared-ui-ingress
spec:
  podSelector:
    matchLabels: {tidepool.dev/cluster: shared, tidepool.dev/role: gateway}
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ingress}
      ports:
        - port: ui
