"""Turns plans into Dask tasks and runs them. No other package builds a Dask graph."""
