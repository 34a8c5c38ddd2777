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

nav:
  - index.md
  - Monitoring:
      - monitoring.md
      - costs.md
      - hmm-models.md
      - monitoring-accuracy.md
      - fraud-paper.md
  - Tables:
      - tables.md
      - table-models.md
      - table-accuracy.md
      - rare-events-paper.md
  - Both jobs:
      - diagnostics.md
      - reports.md
      - scale.md
      - performance.md
  - Reference:
      - commands.md
      - files.md
      - limits.md
      - api.md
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
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
