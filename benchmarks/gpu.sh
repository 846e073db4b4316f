#!/usr/bin/env bash
# The GPU's tests and benchmarks, for a machine that has torch but no network.
#   benchmarks/gpu.sh fetch [3.12]  on a connected machine: put small wheels for that Python in .whl/
#   benchmarks/gpu.sh [FLAGS]       on the GPU machine; --help lists the flags
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

if [ "${1:-}" = fetch ]; then
  rm -rf .whl
  exec "$python" -m pip download -q --no-deps --only-binary=:all: -d .whl -c constraints.txt \
    --python-version "${2:-3.12}" --platform manylinux_2_28_x86_64 --platform manylinux_2_27_x86_64 \
    --platform manylinux2014_x86_64 \
    timm open_clip_torch pillow-heif tyro docstring-parser typeguard platformdirs ftfy wcwidth braceexpand \
    webencodings simplejpeg scikit-learn faster-coco-eval albumentations albucore simsimd stringzilla pydantic pydantic-core annotated-types \
    typing-inspection fastapi starlette uvicorn opentelemetry-api prometheus_client av
fi

if [ -d .whl ]; then
  site=$(mktemp -d)
  trap 'rm -rf "$site"' EXIT
  "$python" -m pip install -q --no-index --no-deps --no-compile --target "$site" .whl/*.whl
  export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH}
fi
PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} "$python" -m benchmarks.gpu "$@"
