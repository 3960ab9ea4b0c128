from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import keyrow as kr
from helpers import run_python

pytestmark = pytest.mark.cpu_engine


def test_forked_workers_can_call_keyrow_while_a_thread_trains():
    output = run_python("""
        import threading, torch, keyrow as kr
        torch.set_num_threads(2)
        module = kr.nn.Embedding(16, init=kr.Constant(0))
        optimizer = kr.optim.SGD(module, lr=1)
        ids, stop = torch.arange(50_000), threading.Event()

        def step():
            module(ids).sum().backward()
            optimizer.step()

        def train():
            while not stop.is_set():
                step()

        class Work(torch.utils.data.Dataset):
            def __len__(self):
                return 2

            def __getitem__(self, i):
                torch.set_num_threads(2)  # Keyrow must stay serial even so.
                rows = module(ids).detach().numpy()
                kr.hash_keys(["a"] * 50_000)
                torch.set_num_threads(1)
                return bool(rows.min() == rows.max() < 0)

        step()
        trainer = threading.Thread(target=train)
        trainer.start()
        loader = torch.utils.data.DataLoader(
            Work(), None, num_workers=2, multiprocessing_context="fork", timeout=60
        )
        try:
            print([whole for _ in range(5) for whole in loader])
        finally:
            stop.set()
    """)
    assert output.strip() == str([True] * 10)


def test_python_threads_train_read_and_copy_one_table():
    module = kr.nn.Embedding(8, init=kr.Constant(0))
    optimizer = kr.optim.SGD(module, lr=1)
    ids, gradient = torch.arange(3000), -torch.ones(3000, 8)

    def train():
        for _ in range(100):
            module(ids).backward(gradient)
            optimizer.step()

    def read():
        for _ in range(100):
            assert len(module(ids, insert=False).unique()) == 1
            assert len(module.state_dict()["table.rows"].unique()) <= 1

    with ThreadPoolExecutor(4) as pool:
        for job in [pool.submit(work) for work in (train, train, read, read)]:
            job.result()
    assert module.table.get(ids).unique().tolist() == [200]


def step_and_report(module, optimizer, pipe):
    module(torch.tensor([7])).sum().backward()
    optimizer.step()
    pipe.send(module.table.get(7).tolist())


def test_a_model_and_its_optimizer_reach_a_spawned_process():
    module = kr.nn.Embedding(3, dtype=torch.bfloat16)
    optimizer = kr.optim.Adagrad(module)
    context = torch.multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    step_and_report(module, optimizer, far)
    first = near.recv()
    child = context.Process(target=step_and_report, args=(module, optimizer, far))
    child.start()
    child.join(120)
    assert child.exitcode == 0
    step_and_report(module, optimizer, far)
    assert near.recv() == near.recv() != first


@pytest.mark.slow
def test_a_thread_with_the_stated_stack_is_enough(tmp_path):
    output = run_python(f"""
        import threading
        import torch
        import keyrow as kr

        module = kr.nn.Embedding(100, max_rows=5000)
        optimizer = kr.optim.AdamW(module)

        def work():
            module(torch.arange(9000)).sum().backward()
            optimizer.step()
            kr.save({str(tmp_path)!r}, module, optimizer)
            kr.load({str(tmp_path)!r}, module, optimizer)
            print(len(module.table))

        work()  # Imports need more.
        threading.stack_size(128 << 10)
        threading.Thread(target=work).start()
    """)
    assert output.split() == ["5000"] * 2
