"""`keyrow.keras`. Every way into it passes this file."""

import keras

if (_backend := keras.backend.backend()) != "tensorflow":
    raise ImportError(
        f"keyrow.keras needs Keras's TensorFlow back end, and Keras runs on {_backend}. Set "
        "KERAS_BACKEND=tensorflow before Keras is imported, or use keyrow.nn with PyTorch."
    )
