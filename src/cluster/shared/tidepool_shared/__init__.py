"""Runs a job with `session: Shared` as a client of its Cluster's Connect server."""
