site_name: iwae
docs_dir: build/manual # `make docs` copies the pages here, with the files that they link to
use_directory_urls: false # so that the site opens without a server
strict: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false
  palette: {primary: white}
  features: [navigation.sections, navigation.footer, content.code.copy]
extra_css: [docs/site/style.css]
extra: {polyfills: [docs/site/iframe-worker.js]}
hooks: [docs/site/formulas.py]
exclude_docs: /docs/site/*.py

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

not_in_nav: |
  /data/
  /examples/*/
nav:
  - Start: README.md
  - docs/install.md
  - Tutorials: [docs/tutorials/paper.md, docs/tutorials/table.md, docs/tutorials/pictures.md, docs/tutorials/idea.md]
  - How to:
      - docs/how-to/samples.md
      - docs/how-to/rescue.md
      - docs/how-to/pool.md
      - docs/how-to/share.md
      - docs/how-to/cite.md
      - docs/own-data.md
      - docs/tables.md
      - docs/rules.md
      - docs/models.md
      - docs/images.md
      - docs/own-networks.md
      - docs/sweeps.md
      - examples/README.md
  - Reference:
      - docs/pipeline.md
      - docs/parameters.md
      - docs/command.md
      - docs/python.md
      - docs/training.md
      - docs/diagnostics.md
      - docs/api.md
      - CHANGELOG.md
  - Background: [docs/method.md, docs/estimators.md, docs/results.md, docs/table-results.md, docs/performance.md, docs/development.md]
