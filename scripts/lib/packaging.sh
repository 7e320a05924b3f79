# shellcheck shell=bash
# shellcheck source=scripts/lib/dependencies.sh
source "$(dirname "${BASH_SOURCE[0]}")/dependencies.sh"

# usage: install_afresh FOLDER
install_afresh() {
  rm -rf "$1"
  cmake --install build --prefix "$root/$1" >/dev/null
}

# usage: archive FOLDER. Replaces it with FOLDER.tar.xz.
archive() {
  XZ_OPT="-T0 --x86 --lzma2=preset=6" tar --owner=0 --group=0 -cJf "$1.tar.xz" \
    -C "$(dirname "$1")" "$(basename "$1")"
  rm -r "$1"
  echo "$1.tar.xz: $(($(stat -c %s "$1.tar.xz") >> 20)) MiB"
}
