"""The library: tensors and tables in, tensors and tables out."""
