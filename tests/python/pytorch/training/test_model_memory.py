"""A model that cannot fit is refused before it is made."""

import json

import pytest
import torch

import keyrow as kr
from helpers import run_python

pytestmark = pytest.mark.cpu_engine


@pytest.mark.slow
def test_under_a_limit_on_address_space_large_models_are_refused(tmp_path, log):
    names = [f"id_{i}" for i in range(4000)]
    lines = [["click", *names], *([str(i % 2), *[f"v{i % 3}"] * 4000] for i in range(50))]
    (wide := tmp_path / "wide.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    code = """
    import contextlib, io, json, re, resource, sys
    import keyrow._cli.training
    import keyrow._torch.training.backend
    from keyrow._cli import main

    def status(name):
        return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

    resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + (2 << 30), -1))
    before, results = status("VmHWM"), []
    for words in json.loads(sys.argv[1]):
        sys.argv = ["keyrow", "train", "--model", "dlrm", *words]
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            try:
                main()
            except SystemExit as stop:
                results.append([stop.code, errors.getvalue().splitlines()[-1]])
    print(json.dumps([results, status("VmHWM") - before]))
    """
    cases = {
        "4,000 id columns: use --model dcn": [wide],
        "Make --top": [log, "--top", "30000,30000"],
        # Its weights alone would fit.
        "--dim smaller": [log, "--model", "deepfm", "--top", "15000,15000"],
        "--cross-rank": [log, "--model", "dcn", "--dim", 512, "--cross-rank", 0],
        "Lower --batch-size": [log, "--bottom", "600000,1", "--batch-size", 800],
    }
    commands = json.dumps([list(map(str, words)) for words in cases.values()])
    results, growth = json.loads(run_python(code, commands, OMP_NUM_THREADS="2"))
    for remedy, (status, message) in zip(cases, results, strict=True):
        assert (status, "more memory than" in message, remedy in message) == (2, True, True), (
            message
        )
    assert growth < 400 << 20


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (kr.models.DLRM, {"top": (10**7, 10**7)}),
        (kr.models.DeepFM, {"dense_features": 1, "bottom": (10**7, 10**7)}),
        (kr.models.DCN, {"cross_rank": 10**14}),
    ],
)
def test_the_library_refuses_layers_that_cannot_fit(model, options):
    with pytest.raises(MemoryError, match=r"dense weights take [\d,.]+ GB"):
        model([kr.TableConfig("a", 4)], **options)
    with torch.device("meta"):
        assert (
            sum(p.numel() for p in model([kr.TableConfig("a", 4)], **options).parameters()) > 1e14
        )


@pytest.mark.parametrize("dense", [(), ("x", "y", "z")])
@pytest.mark.parametrize(
    "flags",
    [
        {"model": "dlrm"},
        {"model": "dlrm", "top": (), "bottom": ()},
        {"model": "deepfm", "bottom": (5, 7)},
        {"model": "dcn", "cross_layers": 3},
        {"model": "dcn", "cross_rank": 0},
    ],
)
def test_the_weights_are_counted_exactly(flags, dense):
    from keyrow._learn.process_group import ProcessGroup
    from keyrow._runs.record import Progress, Record
    from keyrow._runs.settings import Place, Settings
    from keyrow._torch.training.backend import TorchBackend
    from keyrow._torch.training.linear import OneDnnLinear
    from keyrow._torch.training.memory import ModelSize

    settings, columns = Settings().updated(flags), kr.data.Columns("click", dense, list("abcde"))
    record = Record(settings, columns, {}, Progress(), True)
    model = TorchBackend(Place()).model(record, ProcessGroup())
    layers = [m for m in model.network.modules() if isinstance(m, torch.nn.Linear | OneDnnLinear)]
    weights = sum(p.numel() for layer in layers for p in layer.parameters())
    assert ModelSize.of(settings, columns).weights == weights


def test_a_large_model_that_fits_is_announced(keyrow, log, monkeypatch):
    assert "Beside the tables" not in keyrow("train", log, "--model", "dlrm")[2]
    monkeypatch.setattr("keyrow._torch.training.memory._NOTICE_BYTES", 10**6)
    status, _, errors = keyrow("train", log, "--model", "dlrm")
    weights = 14 * 64 + 65 * 16 + (16 + 27 * 26 // 2 + 1) * 256 + 257 * 64 + 65
    assert (status, f"training {weights:,} dense weights takes about" in errors) == (0, True)
