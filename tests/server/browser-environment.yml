# The browser in which the console is tested. scripts/test installs it into .deps/browser.
name: convserve-browser
channels:
  - conda-forge
  - nodefaults
dependencies:
  - firefox
  - geckodriver
  - gtk3
  - alsa-lib
