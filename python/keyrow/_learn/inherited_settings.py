"""The settings of a run that goes on from another: the saved ones, changed by the flags."""

from keyrow._base.errors import UserError
from keyrow._runs.record import Record
from keyrow._runs.settings import DURATION, SCHEDULE, Job, Settings, flag_of


def resumed_settings(job: Job, saved: Record) -> Settings:
    settings = saved.settings.updated(job.flags)
    before, wanted = saved.settings.to_json(), settings.to_json()
    for name in job.flags:
        if name not in DURATION and before[name] != wanted[name]:
            old, new = (_shown(name, values[name]) for values in (before, wanted))
            raise UserError(
                f"{flag_of(name)}: the run in {job.out} has {old}, and cannot "
                f"be resumed with {new}. For a change, use --init-from and a new --out."
            )
    done = saved.progress.epoch, saved.progress.row
    if saved.settings.epochs > 0 and done > (settings.epochs, 0):
        raise UserError(f"--epochs: the run in {job.out} has had more than {settings.epochs}")
    return settings


def warm_start_settings(job: Job, parent: Record) -> Settings:
    fresh = {name: getattr(Settings, name) for name in (*DURATION, *SCHEDULE, "no_test")}
    settings = parent.settings.updated(fresh | job.flags)
    if settings.dim != parent.settings.dim:
        raise UserError(f"--dim: the rows in {job.init_from} have dim {parent.settings.dim}")
    return settings


def _shown(name: str, value: object) -> object:
    if name == "no_test":
        return flag_of(name) if value else "test rows"
    return flag_of(name if value else f"no_{name}") if isinstance(value, bool) else value
