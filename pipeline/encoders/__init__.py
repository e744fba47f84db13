"""Encoders: the networks that turn images into named arrays of features. A family is one file."""
