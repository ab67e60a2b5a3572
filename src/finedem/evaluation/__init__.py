"""Metrics, downsampling and the HTML report."""
