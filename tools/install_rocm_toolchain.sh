#!/usr/bin/env bash
# Assembles a small ROCm in DIR on Debian 12: enough to compile and link HIP code with
# ROCM_HOME=DIR, without a GPU. Debian 12's own hipcc is too old, so the compiler is its clang,
# the HIP headers come from a later Debian release, and the libraries from conda-forge.
# LLVM_VERSION is 19 unless given. Targets that are newer than that, such as gfx950, need 22.
#
# That runtime needs a newer libstdc++ than Debian 12 has. Shared libraries link as they are. To
# link a program add -Wl,--allow-shlib-undefined, and to load either beside PyTorch set
# LD_PRELOAD=DIR/lib/libstdc++.so.6.
#
# Usage: tools/install_rocm_toolchain.sh DIR [LLVM_VERSION]
set -euo pipefail

readonly LLVM_VERSION=${2:-19}
readonly COMPILER_PACKAGES=({clang,lld,clang-tools,llvm}-"$LLVM_VERSION")
readonly HEADER_SUITE=forky
readonly CONDA_PACKAGES=(hip-runtime-amd=6.3.3 rocm-device-libs=6.4.3)

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

has_compiler() {
  local package
  for package in "${COMPILER_PACKAGES[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || return 1
  done
}

install_compiler() {
  ((EUID == 0)) || fail "run as root, or first: apt-get install ${COMPILER_PACKAGES[*]}"
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends \
    "${COMPILER_PACKAGES[@]}"
}

# Runs apt-get on package lists of our own, so that the system never sees the later release.
private_apt() {
  apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/cache" \
    -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)" "$@"
}

debian_mirror() {
  private_apt update >&2
  # shellcheck disable=SC2016  # apt expands the field.
  private_apt indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

install_headers() {
  local mirror
  mkdir -p "$scratch/lists/partial" "$scratch/cache"
  mirror=$(debian_mirror)
  [[ $mirror ]] || fail "the system's apt sources name no reachable Debian mirror"

  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
    "$mirror $HEADER_SUITE main" >"$scratch/sources.list"
  local sources=(-o "Dir::Etc::SourceList=$scratch/sources.list" -o Dir::Etc::SourceParts=-)
  private_apt "${sources[@]}" --error-on=any update
  (cd "$scratch" && private_apt "${sources[@]}" download "libamdhip64-dev/$HEADER_SUITE")
  dpkg -x "$scratch"/libamdhip64-dev_*.deb "$scratch/headers"

  mkdir "$root/include"
  mv "$scratch/headers/usr/include/hip" "$root/include/"
}

install_libraries() {
  micromamba create -q -y -p "$root/runtime" --override-channels -c conda-forge \
    "${CONDA_PACKAGES[@]}"

  # The runtime looks for its dependencies beside itself. Only their versioned names are linked,
  # so that -L DIR/lib does not put conda's libstdc++ in place of the host compiler's.
  mkdir "$root/lib"
  ln -sr "$root"/runtime/lib/{*.so.*,libamdhip64.so} "$root/lib/"
}

# Clang reads this file to choose the kernel launch interface and its wrapper headers.
write_hip_version() {
  mkdir -p "$root/share/hip"
  awk '$1 == "#define" && $2 ~ /^HIP_VERSION_(MAJOR|MINOR|PATCH)$/ { print $2 "=" $3 }' \
    "$root/include/hip/hip_version.h" >"$root/share/hip/version"
}

# HIP's headers read a macro that clang 22 no longer defines.
write_prelude() {
  cat >"$root/include/prelude.h" <<'PRELUDE'
#if !defined(__AMDGCN_WAVEFRONT_SIZE)
#if defined(__HIP_DEVICE_COMPILE__) && !defined(__GFX9__)
#define __AMDGCN_WAVEFRONT_SIZE 32
#else
#define __AMDGCN_WAVEFRONT_SIZE 64
#endif
#endif
PRELUDE
}

write_hipcc() {
  cat >"$1" <<WRAPPER
#!/bin/sh
# Like AMD's hipcc, this optimises unless a later -O says otherwise.
root=\$(dirname "\$(dirname "\$(readlink -f "\$0")")")
exec clang++-$LLVM_VERSION -O3 --start-no-unused-arguments --rocm-path="\$root" \\
  --rocm-device-lib-path="\$root/runtime/lib/amdgcn/bitcode" -isystem "\$root/include" \\
  -include "\$root/include/prelude.h" --end-no-unused-arguments "\$@"
WRAPPER
  chmod +x "$1"
}

# bin/hipcc is what builds look for, so it appears last, and only once it has compiled a kernel.
install_hipcc() {
  local candidate=$root/bin/.hipcc
  mkdir "$root/bin"
  write_hipcc "$candidate"
  printf '%s\n' '#include <hip/hip_runtime.h>' \
    '__global__ void probe(float* x) { x[threadIdx.x] = sinf(*x); }' >"$scratch/probe.hip"
  "$candidate" --offload-arch=gfx942 -fPIC -c "$scratch/probe.hip" -o "$scratch/probe.o"
  "$candidate" -shared -Wl,--no-undefined "$scratch/probe.o" -L"$root/lib" -lamdhip64 \
    -o "$scratch/probe.so"
  mv "$candidate" "$root/bin/hipcc"
}

[[ $# == [12] && $1 && $1 != -* ]] || fail "usage: $0 DIR [LLVM_VERSION]"
[[ $LLVM_VERSION == 19 || $LLVM_VERSION == 22 ]] || fail "LLVM_VERSION is 19 or 22"
command -v apt-get >/dev/null || fail "this needs Debian; elsewhere, install ROCm from AMD"
root=$(realpath -m "$1")
readonly root recipe_file=$root/.convkit-toolchain
readonly recipe="${COMPILER_PACKAGES[*]} $HEADER_SUITE ${CONDA_PACKAGES[*]}"

mkdir -p "$root"
exec {lock}<"$root"
flock "$lock"

# An install starts by clearing DIR, which must never hit somebody's real ROCm.
[[ -e $recipe_file || -z $(ls -A "$root") ]] ||
  fail "$root holds files that this script did not install; name a new or empty directory"

has_compiler || install_compiler
if [[ -x $root/bin/hipcc && $(<"$recipe_file") == "$recipe" ]]; then
  exit 0
fi
command -v micromamba >/dev/null ||
  fail "micromamba is not on PATH; it is needed to fetch the HIP runtime from conda-forge"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

echo "Installing a HIP toolchain in $root"
rm -rf "${root:?}"/{bin,include,lib,runtime,share}
echo "$recipe" >"$recipe_file"
install_headers
write_hip_version
write_prelude
install_libraries
install_hipcc
echo "Done. Build with ROCM_HOME=$root"
