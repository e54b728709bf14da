# From the checkout:
#   rattler-build build --recipe conda/recipe.yaml --channel conda-forge --output-dir ../nvtab-conda
context:
  version: "0.2.0"

package:
  name: nvtab
  version: ${{ version }}

source:
  path: ..

build:
  noarch: python
  number: 0
  script: ${{ PYTHON }} -m pip install . --no-deps --no-build-isolation
  python:
    entry_points:
      - nvtab = nvtab.cli:main

requirements:
  host:
    - python 3.11.*
    - pip
    - setuptools >=77
  run:
    - python >=3.11
    - charset-normalizer >=3.4
    - cloudpickle >=3
    - dask-core >=2026.7.1
    - fsspec >=2025.10
    - numba >=0.64
    - numpy >=2.0
    - pandas >=3.0
    - psutil >=5.9
    - pyarrow >=25
    - tqdm >=4.66

tests:
  - requirements:
      run:
        - pip
    script:
      - pip check
      - nvtab --version | grep -Fx "nvtab ${{ version }}"
      - nvtab demo --rows 2000

about:
  summary: Feature engineering for tabular and recommender data that is too large for memory
  license: Apache-2.0
  license_file: LICENSE
