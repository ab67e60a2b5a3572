"""NumPy and SciPy building blocks: grids, rasters, voids, water, constraints and the model file format."""
