site_name: posteriori
site_description: Bayesian computation from a NumPy log density, with error bars that hold
nav:
  - index.md
  - Using it:
      - first-analysis.md
      - models.md
      - discrete.md
      - verdict.md
      - results.md
      - checking.md
      - figures.md
      - costly-likelihoods.md
      - coming-from.md
      - adapters.md
  - Methods:
      - methods.md
      - modes.md
      - optimizers.md
      - approximations.md
      - quadrature.md
      - importance.md
      - hamiltonian.md
      - tempering.md
      - samplers.md
  - Extending it:
      - tutorial.md
      - plugins.md
      - stages.md
      - toolkit.md
      - testing.md
      - architecture.md
  - Reference:
      - calibration.md
      - benchmarks.md
      - api.md
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core, plugins]
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warnings: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            inherited_members: true
            members_order: source
