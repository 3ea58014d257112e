# `make site` builds the manual into build/site. A broken link or anchor fails the build.
site_name: rllog
site_dir: build/site
strict: true
use_directory_urls: false # The pages then open from disk, with no server.
hooks: [docs/site_files.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Or the pages would fetch their fonts from Google.
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 4}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            extensions: [griffe_inherited_docstrings]
            filters: ["!^_", "!^test_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Overview: README.md
      - docs/tutorial.md
      - docs/terms.md
  - Log from your code:
      - docs/logging.md
      - docs/inputs.md
      - docs/hydra.md
      - docs/switching.md
      - docs/jax.md
      - docs/workers.md
  - Choose where it goes:
      - docs/adapters.md
      - docs/trackers.md
      - docs/wandb.md
      - docs/mlflow.md
      - docs/comet.md
      - docs/trackio.md
      - docs/backends.md
  - Survive a preemption:
      - docs/resume.md
      - docs/checkpoints.md
      - docs/buckets.md
  - Watch and debug:
      - docs/viewer.md
      - docs/terminal.md
      - docs/debugging.md
      - docs/capture.md
  - Use the results:
      - docs/reading.md
      - docs/other-tools.md
      - docs/afterwards.md
      - docs/analysis.md
      - docs/paper.md
  - Look it up:
      - docs/api.md
      - docs/guarantees.md
      - docs/secrets.md
      - docs/platforms.md
      - docs/format.md
      - docs/performance.md
      - CHANGELOG.md
  - Develop:
      - CONTRIBUTING.md
      - docs/architecture.md
