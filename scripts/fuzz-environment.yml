# libFuzzer needs Clang, which cannot be solved together with libvips.
name: convserve-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22.1.0
  - compiler-rt=22.1.0
  - llvm-openmp=22.1.0
  - llvm-tools=22.1.0
