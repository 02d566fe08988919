# The formatters and linters. Building and running need only environment.yml.
channels: [conda-forge]
dependencies:
  - clang-tools=22.1.0  # from 22 on, clang-tidy skips system headers, which are most of its time
  - clang-22=22.1.0  # the compiler's own headers
  - buildifier=8.5.1
  - buf=1.66.0
  - ruff=0.16.9
  - mypy=2.3.0
  - shellcheck=0.11.0
  - grpcurl=1.9.3
