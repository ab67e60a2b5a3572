"""The Method interface, the registry, and the classical and learned methods."""
