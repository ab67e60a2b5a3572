"""xarray and Dask adapters."""
