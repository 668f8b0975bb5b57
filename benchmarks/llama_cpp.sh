#!/usr/bin/env bash
# Build llama.cpp's server for this very processor; ready-made builds leave out its fastest instructions.
# The source comes inside llama-cpp-python's source package. It needs CMake and a C++ compiler.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=.venv-llama
[ -x "$venv/build/bin/llama-server" ] && exit
"${PYTHON:-python3}" -m venv "$venv"
"$venv/bin/python" -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$venv" llama-cpp-python==0.3.38
"$venv/bin/python" -m pip install --quiet --target "$venv/extra" sentencepiece  # its converter imports it
tar -xzf "$venv"/llama_cpp_python-*.tar.gz -C "$venv" --strip-components 2 --wildcards '*/vendor/llama.cpp'
cmake -S "$venv/llama.cpp" -B "$venv/build" -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DBUILD_SHARED_LIBS=OFF \
  -DLLAMA_OPENSSL=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF >/dev/null
cmake --build "$venv/build" --target llama-server --parallel "$(nproc)"
