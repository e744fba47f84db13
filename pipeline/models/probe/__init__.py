"""A linear model that learns from few labels in a fraction of a second, in NumPy. docs/fewest-labels.md has it."""
