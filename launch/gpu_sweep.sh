#!/usr/bin/env bash
# Run configs one after another on all GPUs and cores of this machine. Repeat it to resume.
#
#   launch/gpu_sweep.sh OUT CONFIG... [-- rlcmp flags]
#
# It fails if JAX finds no GPU. JAX_PLATFORMS=tpu or cpu picks another back end.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,6s/^# \?//p' "$0" >&2; exit 2; }
export JAX_PLATFORMS="${JAX_PLATFORMS:-cuda}"

out=$1; shift
configs=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do configs+=("$1"); shift; done
[ $# -eq 0 ] || shift

python -c 'import jax; print(jax.devices())' 2>/dev/null ||
  { echo "Error: JAX finds no $JAX_PLATFORMS device. Run pip install \".[cuda]\"." >&2; exit 2; }
# Check them all first, so that a typo in the last does not surface hours later.
for config in "${configs[@]}"; do
  rlcmp run "$config" --out "$out/$(basename "$config" .toml)" --dry_run "$@"
done
for config in "${configs[@]}"; do
  rlcmp run "$config" --out "$out/$(basename "$config" .toml)" "$@"
done
