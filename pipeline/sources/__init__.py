"""Where datasets come from: readers, splits and the audit."""
