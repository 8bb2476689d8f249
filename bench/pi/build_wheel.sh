#!/usr/bin/env bash
# Usage: build_wheel.sh ARCHITECTURE SYSROOT SOURCE OUTPUT_DIRECTORY [PIP_OPTION]...
# Cross-compiles SOURCE, a checkout or an sdist, to a wheel for the Python 3.13 in a SYSROOT that sysroot.sh created.
set -euo pipefail
case $1 in
  arm64) triplet=aarch64-linux-gnu machine=aarch64 flags= ;;
  armhf) triplet=arm-linux-gnueabihf machine=armv7l flags=-Wno-psabi ;;
  *) echo "ARCHITECTURE must be arm64 or armhf, got '$1'" >&2 && exit 2 ;;
esac
sysroot=$(realpath "$2")

# The host's C library headers come first, since they match the cross compiler. Only pyconfig.h comes after them.
CXX=$triplet-g++ CXXFLAGS="$flags -idirafter $sysroot/usr/include" \
  python3 -m pip wheel -q --no-deps -w "$4" "${@:5}" "$3" \
  -C "wheel.tags=cp313-cp313-linux_$machine" \
  -C cmake.python-hints=false \
  -C cmake.define.CMAKE_SYSTEM_NAME=Linux \
  -C cmake.define.PYBIND11_USE_CROSSCOMPILING=ON \
  -C "cmake.define.Python_INCLUDE_DIR=$sysroot/usr/include/python3.13" \
  -C "cmake.define.Python_LIBRARY=$sysroot/usr/lib/$triplet/libpython3.13.so" \
  -C cmake.define.PYTHON_IS_DEBUG=OFF \
  -C cmake.define.PYTHON_MODULE_DEBUG_POSTFIX= \
  -C "cmake.define.PYTHON_MODULE_EXTENSION=.cpython-313-$triplet.so"
