"""Label vectors: what a state or an object means in words."""
