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

# Short runs compile the kernels into the archive, so that executors with this kind of processor need not.
root=$PWD
(
    cd build
    export PYTHONPATH="$root/build/executors" PYTHONDONTWRITEBYTECODE=1
    unset NUMBA_CACHE_DIR
    recsys() { "$root/$bin/python" -m recsys_spark "$@" >>runs.log 2>&1 || { cat runs.log >&2 && exit 1; }; }
    recsys generate --output ratings
    recsys run --ratings ratings --output ratings-out --set train.max_rows=100 --set train.trials=1 \
        --set als.sweeps=1 --set svd.sweeps=1 --set ranker.lessons=1 --set ncf.epochs=1
    recsys generate --shop --output shop
    recsys run --ratings shop/events.csv --items shop/products.csv --output shop-out --set rules.repeats=true
)
tar -C build/executors -c . | gzip -1 >dist/executors.tar.gz
ls dist
