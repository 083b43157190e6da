"""Tables larger than memory: Dask collections and folders of files. Dask loads on first use."""
