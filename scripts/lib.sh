# Shared by the scripts in this folder; not a program.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

say() { printf '== %s\n' "$*" >&2; }
die() { printf '%s: %s\n' "$0" "$*" >&2; exit 1; }

# What building crashtrace and running its demo need.
demo_packages=(g++ libvulkan1 mesa-vulkan-drivers)

# Installs those of the named Debian packages that are missing.
apt_install() {
    if ! command -v apt-get >/dev/null; then
        say "No apt here. Install the equivalents of these Debian packages yourself: $*"
        return
    fi
    local missing=() package as_root=(env DEBIAN_FRONTEND=noninteractive)
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
        as_root=(sudo "${as_root[@]}")
    fi
    say "Installing ${missing[*]}"
    # One unreachable source fails the update, while the others may still serve us.
    "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying to install anyway"
    "${as_root[@]}" apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

command -v cargo >/dev/null || PATH=$PATH:${CARGO_HOME:-${HOME:-}/.cargo}/bin
command -v cargo >/dev/null || die "cargo is not on PATH: install Rust 1.88 or later"
