"""The labelling app without its web page: the label file, the products, and the edits. Start at `Session`."""
