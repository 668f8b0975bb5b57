#!/usr/bin/env bash
# Install the teacher stage's peers, each in an environment of its own: their pins conflict with ours.
set -euo pipefail
cd "$(dirname "$0")/.."
for peer in curator:bespokelabs-curator==0.1.31 'distilabel:distilabel[openai]==1.5.3'; do
  venv=.venv-${peer%%:*}
  [ "$venv/.installed" -nt "$0" ] && continue
  "${PYTHON:-python3}" -m venv "$venv"
  if command -v uv >/dev/null; then
    uv pip install --quiet --python "$venv/bin/python" "${peer#*:}" requests
  else
    "$venv/bin/python" -m pip install --quiet "${peer#*:}" requests
  fi
  touch "$venv/.installed"
done
