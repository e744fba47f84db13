"""The manifest that every dataset becomes, and the images that it lists."""
