"""Raster and point readers, and the atomic raster writer."""
