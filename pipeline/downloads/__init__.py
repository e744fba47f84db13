"""Fetch and unpack archives."""
