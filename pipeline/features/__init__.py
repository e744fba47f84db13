"""Images to backbone features, and the cache that holds them."""
