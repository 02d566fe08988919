# What the Python package is tested with.
channels: [conda-forge]
dependencies:
  - pytorch=2.14.1=cpu*
  - numpy
  - pip
  - pytest
