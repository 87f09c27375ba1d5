"""TensorFlow and Keras, loaded quietly. Training runs on a GPU wherever TensorFlow sees one."""

import os

from recsys_spark.core import terminal

if not terminal.is_verbose():
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

with terminal.native_noise_hidden():
    import keras
    import tensorflow as tf

    tf.config.list_logical_devices()

if not terminal.is_verbose():
    tf.get_logger().setLevel("ERROR")

__all__ = ["keras", "tf"]
