"""The compiled hot loops. They release the GIL and start no threads: Dask supplies those."""
