import csv
import io
import random
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from keyrow._cli import main


@pytest.fixture(scope="session")
def command():
    """Runs the command in this process, without a picture, and returns its output."""

    def run(*arguments):
        with (
            mock.patch.object(sys, "argv", ["keyrow", *map(str, arguments)]),
            mock.patch("keyrow._cli.training._draw"),
            redirect_stdout(io.StringIO()) as output,
            redirect_stderr(io.StringIO()) as errors,
            pytest.raises(SystemExit) as stop,
        ):
            main()
        assert stop.value.code == 0, errors.getvalue()
        return output.getvalue()

    return run


@pytest.fixture(scope="session")
def exported_run(command, tmp_path_factory):
    """Trains and exports. `scores_of` in the result is `keyrow predict`."""

    def train(data, *flags):
        folder = tmp_path_factory.mktemp("served")
        run, export = folder / "run", folder / "export"
        command("train", data, "--no-test", "--epochs", 2, "--out", run, *flags)
        command("export", run, "--out", export)

        def scores_of(path):
            command("predict", run, path, "-o", folder / "scores.csv")
            return np.loadtxt(folder / "scores.csv", skiprows=1)

        return SimpleNamespace(run=run, export=export, scores_of=scores_of)

    return train


@pytest.fixture(scope="session")
def shop(exported_run, tmp_path_factory):
    """A model with every kind of column, and the rows of its log."""
    draw = random.Random(0)
    rows = [
        {
            "click": draw.randrange(2),
            "User Name": draw.choice(["ann", "bob", "Zoë", "True", "0.1", "", str(2**63 + 5)]),
            "item": draw.choice([-3, 0, 7, 2**53 + 1, ""]),
            "price": draw.choice([0, 1, 9.5, -2.25, 1200, ""]),
            "tags": "|".join(draw.sample(["a", "b", "c d", "5"], draw.randrange(4))),
            "taste": str([draw.randrange(-8, 8) / 8 for _ in range(3)]),
        }
        for _ in range(400)
    ]
    log = tmp_path_factory.mktemp("shop") / "log.csv"
    with log.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    flags = ["--sparse", "User Name,item", "--dense", "price,taste", "--bags", "tags"]
    trained = exported_run(log, *flags, "--missing", "-999,NONE")
    return SimpleNamespace(**vars(trained), log=log, rows=rows)
