#!/usr/bin/env bash
# The GPU tests and benchmarks, for a machine that has torch but no network.
#   benchmarks/gpu.sh fetch    on a connected machine: put the small pure wheels that it may lack in .whl/
#   benchmarks/gpu.sh          on the GPU machine
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

if [ "${1:-}" = fetch ]; then
  exec "$python" -m pip download -q --no-deps --only-binary=:all: -d .whl \
    --python-version "${GPU_PYTHON:-3.12}" --platform manylinux_2_28_x86_64 --platform manylinux_2_27_x86_64 \
    --platform manylinux2014_x86_64 \
    timm pillow-heif tyro docstring-parser typeguard platformdirs ftfy wcwidth sacrebleu portalocker tabulate \
    open_clip_torch braceexpand psutil webencodings
fi

if [ -d .whl ]; then
  site=$(mktemp -d)
  "$python" -m pip install -q --no-index --no-deps --target "$site" .whl/*.whl
  export PYTHONPATH=$site
fi
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
"$python" -c 'import torch; assert torch.cuda.is_available(), "this machine has no CUDA device"'
"$python" -m pytest -q tests/test_devices.py tests/ops/test_kernels.py -k cuda || status=$?
"$python" -m benchmarks.accelerator
VMT_WINDOW_KERNEL=triton "$python" -m benchmarks.accelerator swin_t
exit "${status:-0}"
