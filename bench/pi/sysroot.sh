#!/usr/bin/env bash
# Usage: sysroot.sh ARCHITECTURE DIRECTORY [PACKAGE]...
# Extracts Debian 13, which Raspberry Pi OS is built on, with Python and the PACKAGEs. ARCHITECTURE is arm64 or armhf.
set -euo pipefail
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
packages=(base-files python3 libpython3-dev libstdc++6 zlib1g "${@:3}")
mkdir -p "$2"
# Without a Debian mirror among the host's package sources, mmdebstrap uses its default one.
mmdebstrap --quiet --arch="$1" --mode=chrootless --variant=extract --include="${packages[*]}" trixie "$2" \
  ${mirror:+"deb $mirror trixie main"}
