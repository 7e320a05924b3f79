# The compiler and libraries. scripts/build installs them into .deps/, without root.
name: convserve
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=15.3
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - pkg-config=0.29
  - onednn=3.13.4=threadpool*
  - tbb-devel=2023.1
  - libgrpc=1.83.1
  - libprotobuf=7.35.1
  - libonnx=1.22.0
  - prometheus-cpp=1.3.0
  - libvips=8.18.2
  # libvips' pkg-config file asks for these three.
  - glib=2.90
  - expat=2.8
  - zlib=1.3
  - libjpeg-turbo=3.2
  - libtiff=4.7
  - libgdal-core=3.13.1
  # The default builds of these three bring in libraries under the GPL.
  - libheif=*=lgpl*
  - libarchive=*=lgpl*
  - libspatialite=*=lgpl*
  - libhwy=1.4
  - openssl=3
  - spdlog=1.17
  - cli11=2.7
  - nlohmann_json=3.12
  - libboost-headers=1.91
  # GDAL needs minizip, whose package overwrites this with its own copy of 1.16.
  - gtest=1.16
  - python=3.12
  - nanobind=2.12
  - patchelf=0.17
