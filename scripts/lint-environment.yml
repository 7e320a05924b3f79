# Apart from environment.yml, because this LLVM cannot be solved together with libvips.
name: convserve-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - clang=22.1.0
  - shellcheck=0.11
  - ruff
