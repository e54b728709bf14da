# From the checkout: conda env create -f conda/environment-rapids.yml
name: nvtab-rapids
channels:
  - rapidsai
  - conda-forge
dependencies:
  - python=3.11
  - charset-normalizer
  - cuda-version=12.*
  - cudf=26.10
  - dask-cuda=26.10
  - dask-cudf=26.10
  - numpy<2.5
  - psutil
  - tqdm
  - pip
  - pip:
      - ..
