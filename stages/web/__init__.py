"""The web servers: thin layers over the library."""
