# From the checkout: conda env create -f conda/environment.yml
name: nvtab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - charset-normalizer>=3.4
  - cloudpickle>=3
  - dask-core>=2026.7.1
  - distributed>=2026.7.1
  - fsspec>=2025.10
  - numba>=0.64
  - numpy>=2.0
  - pandas>=3.0
  - psutil>=5.9
  - pyarrow>=25
  - tqdm>=4.66
  - pip
  - pip:
      - ..
