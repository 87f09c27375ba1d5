#!/bin/sh
# Build dist/*.whl, and dist/executors.tar.gz: this package and what its tasks import, in the versions of .venv.
# Executors need no TensorFlow, Petastorm or LightGBM, and Spark brings its own pyspark.
set -eu

bin=.venv/bin
rm -rf build dist
$bin/pip wheel --quiet --no-deps --wheel-dir dist .
$bin/pip freeze --exclude-editable >build/versions.txt
$bin/pip install --quiet --no-compile --target build/executors --no-deps dist/*.whl
$bin/pip install --quiet --no-compile --target build/executors --constraint build/versions.txt \
    numpy numba scipy pandas pyarrow pydantic threadpoolctl rich psutil
tar -C build/executors -c . | gzip -1 >dist/executors.tar.gz
ls dist
