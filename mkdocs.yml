site_name: rarecast
site_description: Bayesian decisions about rare events
strict: true

theme:
  name: material
  font: false # the site loads nothing from another host
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }

hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/watch.md
      - tutorials/release.md
      - tutorials/own-model.md
  - How to:
      - monitoring.md
      - tables.md
      - diagnostics.md
  - Explanation:
      - models.md
      - papers.md
      - accuracy.md
      - performance.md
  - Coming from:
      - coming-from/hmmlearn.md
      - coming-from/surveillance.md
      - coming-from/sdcmicro.md
  - Reference:
      - commands.md
      - limits.md
      - api.md
      - glossary.md
      - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            # The signatures give the types, and some docstrings describe only what needs it.
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
