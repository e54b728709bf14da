site_name: nvtab
site_description: Feature engineering for tabular and recommender data that is too large for memory
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Getting started: index.md
  - How it works: how-it-works.md
  - Guide:
      - workflows.md
      - ops.md
      - past.md
      - recommenders.md
      - data.md
      - csv.md
      - loaders.md
      - clusters.md
      - gpu.md
      - training.md
      - custom-ops.md
      - ecosystem.md
      - migrating.md
      - troubleshooting.md
  - Production:
      - serving.md
      - deployment.md
      - onnx.md
      - server.md
      - triton.md
      - updating.md
  - Reference:
      - api.md
      - benchmarks.md
      - architecture.md
      - compatibility.md
exclude_docs: "*.py"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/doctests.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            docstring_options:
              # "a, b: ..." describes several parameters, and options pass through **options.
              warn_unknown_params: false
              warn_missing_types: false
