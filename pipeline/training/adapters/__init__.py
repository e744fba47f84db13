"""The mode `adapters`: tune an image tower once, and give its features to any open-world model."""
