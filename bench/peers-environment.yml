# PyTorch exports the models, and is a peer. conda-forge's build for the CPU is the small one.
name: convserve-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pytorch=2.10=cpu*
  - torchvision=*=cpu*
