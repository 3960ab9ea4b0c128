"""The columns' roles and conventions that a feature spec stands for."""

from keyrow._base.errors import UserError
from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.version_1 import conventions_in
from keyrow._readers.options import Reading


def is_log_scaled(spec: FeatureSpec) -> bool:
    """Whether its numbers were stored as `sign(x) * ln(1 + |x|)`, as `keyrow convert` does."""
    return isinstance(spec.metadata, dict) and spec.metadata.get("log_dense") is True


def columns_of(spec: FeatureSpec, reading: Reading) -> Columns:
    names = spec.get_categorical_feature_names()
    has_roles = reading.label or reading.dense or reading.sparse or reading.bags
    if has_roles or set(reading.ignore) - set(names):
        raise UserError(
            f"{spec.base_directory}: its spec gives the columns their roles; only --ignore "
            "applies, to categorical ones"
        )
    sparse = tuple(name for name in names if name not in reading.ignore)
    conventions = _conventions_of(spec)
    try:
        return Columns(
            spec.channel_spec["label"][0],
            tuple(spec.get_numerical_feature_names()),
            sparse,
            (),
            dict.fromkeys(reading.ignore, "as asked"),
            conventions,
        )
    except ValueError:
        raise UserError(
            f"{spec.base_directory}: two features' names differ only in case or spacing; rename one"
        ) from None


def _conventions_of(spec: FeatureSpec) -> Conventions:
    """A model of a converted log must read later logs as that one was read."""
    if not is_log_scaled(spec):
        return Conventions()
    try:
        return conventions_in(spec.metadata)
    except TypeError as error:
        raise UserError(
            f"{spec.base_directory}: its spec has unknown conventions: {error}"
        ) from None
