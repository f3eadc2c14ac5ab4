#!/bin/sh
# Numba reads its cache only from a folder that it can write to, so it gets a copy of the image's.
set -eu
mkdir -p "$NUMBA_CACHE_DIR"
cp -R "$(dirname "$0")/../kernels/." "$NUMBA_CACHE_DIR"
exec "$@"
