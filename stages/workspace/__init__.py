"""A workspace's params, paths and scratch folder."""
