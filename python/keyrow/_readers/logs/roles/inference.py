"""Chooses all columns' roles: from the user's options, from an earlier run, or from the cells."""

import re
from collections.abc import Iterator
from dataclasses import replace

from keyrow._base import _core
from keyrow._base.errors import UserError
from keyrow._readers.logs import names
from keyrow._readers.logs.cells import are_labels
from keyrow._readers.logs.columns import Columns, positions_by_name, positions_in
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.decimals import detect_decimal
from keyrow._readers.logs.files import LogFiles
from keyrow._readers.logs.formats.log_file import MAX_COLUMNS, DeclaredType
from keyrow._readers.logs.labels import RATINGS_ADVICE, with_classes
from keyrow._readers.logs.names import CRITEO_DENSE, CRITEO_SPARSE, format_names, normalized
from keyrow._readers.logs.parsing import ROUNDED_ID_MESSAGE
from keyrow._readers.logs.roles.rules import (
    AmbiguousRoleError,
    Kind,
    Role,
    inferred_role,
    left_out,
    named_role,
)
from keyrow._readers.logs.roles.survey import Survey
from keyrow._readers.options import FRAME

IGNORED_BY_USER = "as asked"
_EARLIER_WEIGHTS = "earlier weights"
_LEAK_ROWS = 1000
_MOVIELENS = ("column1", "column2", "column3", "column4")  # User, item, rating and time.
_CLEAR_GAIN = 0.03  # The AUC gain, beyond chance, at which the labels overrule a guessed role.


class Inference:
    """Columns are identified by their position in the first file."""

    def __init__(self, files: LogFiles) -> None:
        self._files, self._file, self._hints = files, files.first, files.hints
        self._read_options, self._places = self._hints.read_options, positions_by_name(self._file)
        self._names = list(self._file.names)
        self._roles: dict[int, Role] = {}  # The roles that are decided.
        self._earlier_bags: dict[int, Role] = {}  # Kept unless cells have the user's separator.
        self._kinds = self._named_kinds()  # The user's choices; the cells supply the details.
        self._conventions = self._hints.saved.updated(self._read_options)
        self._weight = files.weight_position()
        if self._weight in self._roles or self._weight in self._kinds:
            self._weight = None  # An earlier run's weights, which the user has given another role.
        if self._weight is not None:
            self._roles[self._weight] = left_out("weights")
        self._label = self._choose_label()
        if self._label == self._weight is not None:
            del self._roles[self._weight]
            self._weight = None
        if self._hints.earlier is not None:
            self._keep(self._hints.earlier)
        self._leave_out_by_name()
        if self._hints.labelled and self._label is not None:
            self._conventions = with_classes(
                self._conventions, self._read_options.positive, files, self._file.names[self._label]
            )

        if self._is_movielens() and self._conventions.is_regression:
            self._kinds = {p: Kind.IDS for p in (0, 1) if p != self._label} | self._kinds
        is_criteo = self._add_criteo_kinds()
        undecided = [
            p for p in range(len(self._names)) if p not in self._roles and p != self._label
        ]
        self._guessed = [position for position in undecided if position not in self._kinds]
        self._sampled = [p for p in self._guessed if not names.is_key(self._names[p])]
        label = self._label if self._hints.labelled and self._sampled else None
        is_fixed = is_criteo and not self._guessed
        # These are surveyed only for their decimal marks.
        amounts = self._label if self._conventions.is_regression else None, self._weight
        self._amounts = [position for position in amounts if position is not None]
        surveyed = [*undecided, *self._amounts]
        self._survey = Survey(files, self._conventions, surveyed, label, self._sampled, is_fixed)
        for position in undecided:
            self._roles[position] = self._surveyed_role(position)

    def columns(self) -> Columns:
        roles = dict(sorted(self._roles.items()))
        kept = {p: role for p, role in roles.items() if role.kind is not Kind.LEFT_OUT}
        label = [] if self._label is None else [self._label]
        positions_in(self._file, [self._names[position] for position in [*label, *kept]])
        widths = [role.width or 1 for role in kept.values()]
        if sum(widths) > MAX_COLUMNS:
            widest = self._files.describe_column(list(kept)[widths.index(max(widths))])
            raise UserError(
                f"{widest} makes more than {MAX_COLUMNS:,} features, which is the limit; leave it "
                "out with --ignore"
            )
        dense = []
        for position, role in kept.items():
            if role.kind is Kind.NUMBERS:
                name = self._names[position]
                dense += [f"{name}[{i}]" for i in range(role.width)] if role.width else [name]
        ignored = {
            self._names[position] or f"column {position + 1}": role.why
            for position, role in roles.items()
            if position not in kept and position != self._weight
        }
        for _, file in self._files.starting_at(1) if self._survey.separators.total() > 1 else ():
            others = (name for name in file.names if name and normalized(name) not in self._places)
            ignored |= dict.fromkeys(others, "not in the first file")
        return Columns(
            self._names[self._label] if self._hints.labelled and self._label is not None else None,
            tuple(dense),
            tuple(self._names[p] for p, role in kept.items() if role.kind is not Kind.NUMBERS),
            tuple(self._names[p] for p, role in kept.items() if role.kind is Kind.BAGS),
            ignored,
            self._conventions_of(kept),
        )

    def leaks(self) -> list[str]:
        """A message for each column that alone predicts the label, unless the user named its
        role."""
        messages = []
        for position in self._sampled if self._survey.sample.rows >= _LEAK_ROWS else ():
            if self._roles[position].kind is Kind.LEFT_OUT:
                continue
            if (figure := self._survey.sample.leak(position)) is not None:
                flag = {Kind.NUMBERS: "dense", Kind.IDS: "sparse"}.get(self._roles[position].kind)
                messages.append(
                    f"{self._files.describe_column(position)} gives the label away: alone it "
                    f"{figure}. If it is known only after the outcome, leave it out with "
                    f"--ignore; otherwise name it with --{flag or 'bags'}."
                )
        return messages

    def _named_kinds(self) -> dict[int, Kind]:
        read_options, named = self._read_options, self._read_options.named_columns()
        if len(set(map(normalized, named))) < len(named):
            raise UserError(f"a column is given two roles among {format_names(named, 45)}")
        positions_in(self._file, [name for name in named if normalized(name) not in self._places])
        for name in read_options.ignore:
            self._roles |= dict.fromkeys(self._places[normalized(name)], left_out(IGNORED_BY_USER))
        kinds = {
            Kind.NUMBERS: read_options.dense,
            Kind.IDS: read_options.sparse,
            Kind.BAGS: read_options.bags,
        }
        return {p: kind for kind, group in kinds.items() for p in positions_in(self._file, group)}

    def _choose_label(self) -> int | None:
        file, earlier = self._file, self._hints.earlier
        if self._read_options.label:
            return positions_in(file, [self._read_options.label])[0]
        free = [p for p in range(len(file.names)) if p not in self._roles and p not in self._kinds]
        if earlier is not None and earlier.label is not None:
            for position in set(positions_in(file, [earlier.label])).intersection(free):
                return position
        is_regression = self._conventions.is_regression
        is_usual = names.is_numeric_label if is_regression else names.is_label
        usual = [position for position in free if is_usual(file.names[position])]
        found = (
            [position for position in usual if normalized(file.names[position]) == "label"]
            or [position for position in usual if normalized(file.names[position]) != "y"]
            or usual
        )
        if not found and self._read_options.threshold is not None:
            found = [position for position in free if normalized(file.names[position]) == "rating"]
        if not found and self._is_movielens() and not self._conventions.has_plain_labels:
            found = [position for position in free if position == 2]
        if not self._hints.labelled or len(found) == 1:
            return found[0] if found else None
        if found:
            candidates = format_names([file.names[position] for position in found])
            raise UserError(
                f"{file.path}: any of {candidates} could be the label; name it with --label"
            )
        if file.names == CRITEO_DENSE + CRITEO_SPARSE:
            raise UserError(f"{file.path}: is a Criteo log of 39 columns, which has no labels")
        is_pairs = file.path != FRAME and sum(map(names.is_key, file.names)) == 2
        retrieval = " To recommend items to users, add --task retrieval." * is_pairs
        has_ratings = not is_regression and ("rating" in self._places or self._is_movielens())
        raise UserError(
            f"{file.path}: no column has a label's usual name; name one with --label. It has "
            f"{format_names(file.names, 45)}.{f' {RATINGS_ADVICE}' * has_ratings}{retrieval}"
        )

    def _is_movielens(self) -> bool:
        return self._file.names == _MOVIELENS and self._file.separator == "::"

    def _keep(self, earlier: Columns) -> None:
        """An earlier run's columns keep their roles and names, unless the user gives others."""
        saved, roles = earlier.conventions, {}
        for name in earlier.number_sources():
            separator, width = (
                saved.list_separators.get(normalized(name)),
                saved.widths.get(normalized(name)),
            )
            roles[name] = Role(Kind.NUMBERS, separator=separator, width=width)
        for name in earlier.sparse:
            kind = Kind.BAGS if name in earlier.bags else Kind.IDS
            roles[name] = Role(kind, separator=saved.list_separators.get(normalized(name)))
        roles |= {
            name: left_out(why)
            for name, why in earlier.ignored.items()
            if why in (IGNORED_BY_USER, _EARLIER_WEIGHTS)
        }
        if saved.weight is not None:
            roles[saved.weight] = left_out(_EARLIER_WEIGHTS)
        if earlier.label is not None:
            roles[earlier.label] = left_out("another outcome")
            if self._label not in self._places.get(normalized(earlier.label), ()):
                self._conventions = saved.for_another_label().updated(self._read_options)
        for name, role in roles.items():
            for position in self._places.get(normalized(name), ()):
                named = self._kinds.get(position)
                agrees = named in (None, role.kind) or (named, role.kind) == (Kind.IDS, Kind.BAGS)
                if normalized(name) != normalized(self._names[position]):
                    self._names[position] = name
                if not agrees or position == self._label or position in self._roles:
                    continue
                if role.kind is Kind.BAGS and self._read_options.bag_separator is not None:
                    self._kinds[position], self._earlier_bags[position] = Kind.BAGS, role
                else:
                    self._roles[position] = role

    def _leave_out_by_name(self) -> None:
        for position, name in enumerate(self._file.names):
            declared, is_open = self._file.declared.get(position), position not in self._kinds
            if position in self._roles or position == self._label:
                continue
            if declared is DeclaredType.NESTED and not is_open:
                raise UserError(
                    f"{self._files.describe_column(position)} has nested values, which cannot be "
                    "read; leave it out with --ignore"
                )
            is_coordinate = normalized(name) == "y" and "x" in self._places
            if is_open and names.is_unnamed(name):
                self._roles[position] = left_out("no name")
            elif is_open and names.is_label(name) and not is_coordinate:
                self._roles[position] = left_out("another outcome")
            elif is_open and declared in (DeclaredType.TIME, DeclaredType.NESTED):
                why = "timestamp" if declared is DeclaredType.TIME else "nested"
                self._roles[position] = left_out(why)

    def _add_criteo_kinds(self) -> bool:
        if not all(normalized(name) in self._places for name in CRITEO_DENSE + CRITEO_SPARSE):
            return False
        for position, name in enumerate(map(normalized, self._file.names)):
            if re.fullmatch(r"[ic]\d\d?", name):
                self._kinds.setdefault(position, Kind.NUMBERS if name[0] == "i" else Kind.IDS)
        return True

    def _surveyed_role(self, position: int) -> Role:
        column, separator = self._survey.columns[position], self._read_options.bag_separator
        try:
            if position in self._kinds:
                role = named_role(column, self._kinds[position], separator)
            else:
                role = inferred_role(column, separator, self._file.separator)
        except AmbiguousRoleError as error:
            raise UserError(f"{self._survey.describe(position, error.cell)} {error.rest}") from None
        is_outcome = position not in self._kinds and names.may_be_outcome(column.name)
        if is_outcome and column.values and are_labels(list(column.values)):
            return left_out("another outcome")
        if position in self._earlier_bags and not any(map(role.splits, column.examples)):
            return self._earlier_bags[position]
        is_open = role.is_guess and position in self._sampled
        if is_open and (aucs := self._survey.sample.aucs(position)):
            as_ids, as_numbers, chance = aucs
            if abs(as_ids - as_numbers) > _CLEAR_GAIN + chance:
                role = Role(Kind.IDS if as_ids > as_numbers else Kind.NUMBERS)
        is_rounded = column.profile.rounded or column.items.rounded
        if role.kind is Kind.IDS and is_rounded and self._conventions.version > 1:
            raise UserError(f"{self._survey.describe_rounded(position)} {ROUNDED_ID_MESSAGE}")
        return role

    def _conventions_of(self, roles: dict[int, Role]) -> Conventions:
        by_name = {normalized(self._names[position]): role for position, role in roles.items()}
        separator, earlier = self._file.separator, self._hints.saved
        is_same = separator == earlier.separator
        decimal = self._read_options.decimal or (earlier.decimal if is_same else None)
        decimals = dict(earlier.decimals) if is_same else {}
        # Where files differ, one's cells say nothing about another's.
        is_uniform = separator is not None and len(self._survey.separators) == 1
        for position, column in self._survey.columns.items() if is_uniform else ():
            if position in self._amounts or roles.get(position) == Role(Kind.NUMBERS):
                shown = detect_decimal(list(column.examples))
                if mark := decimal or (shown and ("." if shown is _core.Decimal.POINT else ",")):
                    decimals[normalized(self._names[position])] = mark
        return replace(
            self._conventions,
            separator=separator or self._conventions.separator,
            decimal=decimal,
            weight=None if self._weight is None else self._names[self._weight],
            decimals=decimals,
            list_separators={n: role.separator for n, role in by_name.items() if role.separator},
            widths={name: role.width for name, role in by_name.items() if role.width},
            like_labels=tuple(dict.fromkeys([*earlier.like_labels, *self._like_labels()])),
        )

    def _like_labels(self) -> Iterator[str]:
        for position, column in self._survey.columns.items():
            is_numbered = position != self._label and names.position_in(column.name) is not None
            if is_numbered and are_labels(list(column.examples)):
                yield column.name
