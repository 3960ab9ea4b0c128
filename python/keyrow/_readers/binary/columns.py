"""Derives the columns' roles and reading conventions from a feature spec."""

from keyrow._base.errors import UserError
from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.conventions_v1 import conventions_in
from keyrow._readers.options import ReadOptions, Task


def is_log_scaled(spec: FeatureSpec) -> bool:
    """Whether its numbers were stored as `sign(x) * ln(1 + |x|)`, as `keyrow convert` does."""
    return isinstance(spec.metadata, dict) and spec.metadata.get("log_dense") is True


def check_plain_labels(
    where: object, read_options: ReadOptions, is_regression: bool = False
) -> None:
    """Raises for what the format has no place for."""
    if is_regression or read_options.task is Task.REGRESSION or read_options.weight is not None:
        raise UserError(
            f"{where}: a split-binary data set holds labels of 0 and 1 and no weights. For a "
            "regression or for --weight, give the logs themselves to train and eval."
        )


def columns_of(spec: FeatureSpec, read_options: ReadOptions) -> Columns:
    check_plain_labels(spec.base_directory, read_options)
    names = spec.get_categorical_feature_names()
    has_roles = read_options.label or read_options.dense or read_options.sparse or read_options.bags
    if has_roles or read_options.positive or set(read_options.ignore) - set(names):
        raise UserError(
            f"{spec.base_directory}: its spec gives the columns their roles; only --ignore "
            "applies, to categorical ones"
        )
    sparse = tuple(name for name in names if name not in read_options.ignore)
    conventions = _conventions_of(spec)
    try:
        return Columns(
            spec.channel_spec["label"][0],
            tuple(spec.get_numerical_feature_names()),
            sparse,
            (),
            dict.fromkeys(read_options.ignore, "as asked"),
            conventions,
        )
    except ValueError:
        raise UserError(
            f"{spec.base_directory}: two features' names differ only in case or spacing; rename one"
        ) from None


def _conventions_of(spec: FeatureSpec) -> Conventions:
    """Those of the log that was converted, so that a model reads later logs the same way."""
    if not is_log_scaled(spec):
        return Conventions()
    try:
        return conventions_in(spec.metadata)
    except TypeError as error:
        raise UserError(
            f"{spec.base_directory}: its spec has unknown conventions: {error}"
        ) from None
