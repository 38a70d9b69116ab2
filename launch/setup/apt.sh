# shellcheck shell=bash disable=SC2154 # setup.sh sets nvcc
# The part of setup.sh that installs Debian's or Ubuntu's packages.

# Prints those of the build's packages, and of the arguments, that are not installed.
missing_packages() {
  local package packages=(g++ cmake ninja-build ccache pkg-config libhwloc-dev libdnnl-dev libabsl-dev
    libtomlplusplus-dev nlohmann-json3-dev libcli11-dev libxxhash-dev libhdf5-dev libcminpack-dev liburing-dev
    liblapack-dev zlib1g-dev "$@")
  command -v mpicc >/dev/null || packages+=(openmpi-bin libopenmpi-dev)
  [ -z "$nvcc" ] || python3 -m pip --version >/dev/null 2>&1 || packages+=(python3-pip)
  for package in "${packages[@]}"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || echo "$package"
  done
}

# A user who is no administrator is never asked for a password.
may_be_root() {
  [ "$(id -u)" -eq 0 ] && return
  command -v sudo >/dev/null && { id -nG | grep -qw sudo || sudo -n true 2>/dev/null; }
}

# The C library dates a system, whatever it is called. Debian 12 and Ubuntu 24.04 are recent enough, and Ubuntu
# 22.04, with 2.35, is not.
apt_serves() {
  local libc
  libc=$(dpkg-query -W -f '${Version}\n' libc6 2>/dev/null) || return 1
  dpkg --compare-versions "${libc%%$'\n'*}" ge 2.36 && { [ -z "$(missing_packages "$@")" ] || may_be_root; }
}

install_with_apt() {
  local missing as_root=()
  mapfile -t missing < <(missing_packages "$@")
  [ ${#missing[@]} -gt 0 ] || return 0
  may_be_root || refuse "apt needs root or sudo. Unset LOCKSTEP_SETUP, or ask for: ${missing[*]}"
  [ "$(id -u)" -eq 0 ] || as_root=(sudo)
  say "installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    "${missing[@]}" >/dev/null
}
