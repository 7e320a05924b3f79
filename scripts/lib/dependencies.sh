# shellcheck shell=bash
# Installs dependencies under .deps/, once for each content of the file that lists them.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
deps=$root/.deps
cd "$root" || exit 1

is_installed() { cmp -s "$1" "$2/.installed-from"; }
mark_installed() { cp "$1" "$2/.installed-from"; }

# usage: solve_with_rattler FILE PREFIX
solve_with_rattler() {
  if ! command -v python3 >/dev/null; then
    echo "error: one of micromamba, mamba, conda or python3 must be on PATH" >&2
    return 1
  fi
  python3 "$root/scripts/lib/solve.py" "$1" "$2" "$deps/solver"
}

# usage: install_conda_packages FILE PREFIX
install_conda_packages() {
  is_installed "$1" "$2" && return
  echo "Installing $1 into $2" >&2
  rm -rf "$2"
  mkdir -p "$deps"
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$2" --file "$1"
  elif command -v mamba >/dev/null; then
    mamba env create --yes --quiet --prefix "$2" --file "$1"
  elif command -v conda >/dev/null; then
    conda env create --quiet --prefix "$2" --file "$1"
  else
    solve_with_rattler "$1" "$2"
  fi
  mark_installed "$1" "$2"
}

use_toolchain() {
  install_conda_packages environment.yml "$deps/toolchain"
  export PATH=$deps/toolchain/bin:$PATH
}

# usage: use_python NAME REQUIREMENTS, after use_toolchain. Sets $python.
use_python() {
  local prefix=$deps/$1
  python=$prefix/bin/python
  is_installed "$2" "$prefix" && return
  echo "Installing $2 into $prefix" >&2
  "$deps/toolchain/bin/python" -m venv --clear "$prefix"
  "$python" -m pip install --quiet --requirement "$2"
  mark_installed "$2" "$prefix"
}

# cuDNN's C++ headers come in a wheel. Without the CUDA toolkit they would be of no use.
install_cudnn_frontend() {
  local prefix=$deps/cudnn-frontend requirements=scripts/cuda-requirements.txt
  command -v nvcc >/dev/null || [ -x "${CUDAToolkit_ROOT:-/usr/local/cuda}/bin/nvcc" ] || return 0
  is_installed "$requirements" "$prefix" && return
  "$deps/toolchain/bin/python" -m pip install --quiet --no-deps --upgrade --root-user-action=ignore \
    --target "$prefix" --requirement "$requirements"
  mark_installed "$requirements" "$prefix"
}

# usage: unpack_promtool FOLDER. Its own package lists let apt work without root.
unpack_promtool() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch" && mkdir -p lists/partial || exit
  apt=(apt-get -qq -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch"
    -o APT::Sandbox::User="$(id -un)")
  # A source that is out of reach may not be the one that is needed.
  "${apt[@]}" update 2>/dev/null || true
  # Newer releases give promtool a package of its own.
  "${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus || exit
  dpkg-deb --extract ./*.deb . && cp usr/bin/promtool "$1"
)

# conda-forge's Prometheus comes without promtool, so that is the host's or the distribution's.
install_deploy_tools() {
  local prefix=$deps/deploy-tools
  install_conda_packages tests/deploy/environment.yml "$prefix"
  [ -x "$prefix/bin/promtool" ] && return
  if command -v promtool >/dev/null; then
    ln -sf "$(command -v promtool)" "$prefix/bin/promtool"
  elif ! { command -v apt-get >/dev/null && unpack_promtool "$prefix/bin"; }; then
    echo "warning: the tests of the alert rules will fail until promtool is on PATH" >&2
  fi
}

# usage: configure PRESET [CMAKE ARGUMENT...]
configure() {
  # CMake would look for the host's binutils, which may not be installed.
  cmake --preset "$@" \
    -DCMAKE_AR="$(g++ -print-prog-name=ar)" -DCMAKE_RANLIB="$(g++ -print-prog-name=ranlib)"
}

# usage: build_preset PRESET FOLDER TARGET...
build_preset() {
  [ -e "$2/build.ninja" ] || configure "$1"
  cmake --build --preset "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:3}"
}

builds_cuda() { grep -qs convserve_cuda build/build.ninja; }

# usage: build_targets TARGET... CONVSERVE_CUDA may be AUTO, ON or OFF.
build_targets() {
  local cuda=${CONVSERVE_CUDA:-AUTO}
  [ "$cuda" = OFF ] || install_cudnn_frontend
  # CUDA is looked for again each time until it is found, since it may have been installed since.
  if ! grep -qsx "CONVSERVE_CUDA:STRING=$cuda" build/CMakeCache.txt ||
    { [ "$cuda" != OFF ] && ! builds_cuda; }; then
    # So that a configuration that fails is tried again.
    rm -f build/build.ninja
    configure release -DCONVSERVE_CUDA:STRING="$cuda" || return
  fi
  build_preset release build "$@"
}
