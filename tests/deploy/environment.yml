# The programs that check deploy/. scripts/test installs them into .deps/deploy-tools.
name: convserve-deploy-tools
channels:
  - conda-forge
  - nodefaults
dependencies:
  - prometheus=2.34.0
  - kubernetes-helm=4.2.0
