"""The TensorFlow front end, and the only importer of TensorFlow and Keras. Every way into it passes
this file."""

from keyrow._base.extras import MissingExtraError

try:
    import tensorflow  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "tensorflow":  # It is there, but broken.
        raise
    raise MissingExtraError(
        "keyrow.tf and keyrow.keras need TensorFlow, which is not installed. Run pip install "
        "'tensorflow>=2.16', or pip install '.[tensorflow]' in Keyrow's source folder.",
        name="tensorflow",
    ) from None
