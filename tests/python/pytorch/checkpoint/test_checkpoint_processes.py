"""Saving and loading in processes that are killed, run out of room, or are watched for memory."""

import os

import pytest

from helpers import run_python

pytestmark = [pytest.mark.cpu_engine, pytest.mark.slow]

# Generation g holds the keys from 500 g on, and each row has the number of its last generation.
GENERATIONS = """
    import os, random, signal, sys, time
    import torch, keyrow as kr

    torch.set_num_threads(1)
    path = sys.argv[1]

    def build():
        model = torch.nn.ModuleList([kr.nn.Embedding(64), torch.nn.Linear(1, 1)])
        return model, kr.optim.AdamW(model)

    def advance(model, g):
        model[0].table.erase(torch.arange(500 * g - 500, 500 * g))
        keys = torch.arange(500 * g + (4500 if g else 0), 500 * g + 5000)
        model[0].table.set(keys, (keys // 500).float()[:, None].expand(-1, 64))
        torch.nn.init.constant_(model[1].bias, g)

    def check():
        model, optimizer = build()
        g = kr.load(path, model, optimizer).extra
        keys = torch.arange(500 * g, 500 * g + 5000)
        assert torch.equal(model[0].table.keys(), keys) and model[1].bias == g
        assert (model[0].table.get(keys) == (keys // 500)[:, None]).all()
        return model, optimizer, g

    model, optimizer = build()
    advance(model, 0)
    kr.save(path, model, optimizer, extra=0)
"""


def test_a_saving_process_is_killed_at_random_moments(tmp_path):
    code = """
    random.seed(0)
    unfinished = 0
    for _ in range(40):
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            model, optimizer, g = check()
            while True:
                advance(model, g := g + 1)
                kr.save(path, model, optimizer, extra=g, incremental=g % 4 > 0)
                os.write(writer, b".")
        os.close(writer)
        assert os.read(reader, 1)
        time.sleep(random.random() * 0.03)
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        model, optimizer, g = check()
        known = open(path + "/keyrow.json").read() + "keyrow.json .keyrow.lock"
        unfinished += any(name not in known for name in os.listdir(path))
    kr.save(path, model, optimizer, extra=g)
    print(unfinished, g)
    """
    unfinished, generation = map(int, run_python(GENERATIONS + code, tmp_path).split())
    assert unfinished >= 5
    assert generation >= 40
    assert len(os.listdir(tmp_path)) == 7


def test_a_write_that_the_system_refuses_leaves_the_old_checkpoint(tmp_path):
    code = """
    import resource
    files = sorted(os.listdir(path))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    advance(model, 1)
    for limit in (0, 300, 100_000, 2_000_000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
        try:
            kr.save(path, model, optimizer, extra=1)
        except OSError as error:
            print(error.errno, path in str(error), check()[2], sorted(os.listdir(path)) == files)
    """
    assert run_python(GENERATIONS + code, tmp_path).splitlines() == ["27 True 0 True"] * 4


def test_saving_and_loading_take_at_most_256_mb_beyond_the_model(tmp_path):
    code = """
    import re, sys
    import torch, keyrow as kr

    def megabytes(name):
        return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

    def excess(call):
        before = megabytes("VmRSS")
        open("/proc/self/clear_refs", "w").write("5")
        call(sys.argv[1], model, optimizer)
        return megabytes("VmHWM") - before

    model = torch.nn.ModuleList([kr.nn.Embedding(4), torch.nn.Embedding(2_400_000, 32)])
    optimizer = kr.optim.AdamW(model)
    for keys in torch.arange(9_000_000).split(100_000):
        model[0](keys * 0x2545F4914F6CDD1D)
    saving, loading = excess(kr.save), excess(kr.load)
    model[0].table.erase(model[0].table.keys())  # It keeps its memory.
    print(saving, max(loading, excess(kr.load)), len(model[0].table))
    """
    saving, loading, rows = map(float, run_python(code, tmp_path).split())
    assert max(saving, loading) < 256
    assert rows == 9_000_000
    for file in tmp_path.iterdir():
        file.unlink()
