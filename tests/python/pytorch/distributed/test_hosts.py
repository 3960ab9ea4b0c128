"""Jobs over two hosts, each with a network stack of its own, and ranks that are lost there."""

import gc
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP

import keyrow as kr
from hosts import cut_link, two_hosts
from keyrow._torch.distributed.communicator import Communicator, Transfer
from keyrow.distributed import prefetch, shard
from ranks import gathered, on_ranks
from sharded import assert_same, batch_of, model_of, optimizer_of, samples_of, train

pytestmark = [pytest.mark.cpu_engine, pytest.mark.slow]


@pytest.fixture
def hosts():
    """Of three ranks. The last is alone on its host."""
    with two_hosts() as (first, second):
        yield [first, first, second]


def _bytes_sent():
    lines = Path("/proc/thread-self/net/dev").read_text().splitlines()
    return next(int(line.split()[9]) for line in lines if "wire:" in line)


def _trains(rank, size, folder):
    assert len(set(gathered(os.readlink("/proc/thread-self/ns/net")))) == 2
    whole = model_of(min_count=2)
    whole = whole, optimizer_of(whole, eps=1e-3)
    for steps, placement in ((range(4), "rows"), (range(4, 8), "tables")):
        model = shard(model_of(min_count=2), placement)
        optimizer = optimizer_of(model, eps=1e-3)
        if steps.start:
            kr.load(folder, model, optimizer)
        train(DDP(model), optimizer, steps, rank, size)
        train(*whole, steps)
        assert_same((model, optimizer), whole)
        kr.save(folder, model, optimizer)

    # Far more than a socket's buffers hold.
    module, before = shard(kr.nn.Embedding(64, seed=0)), _bytes_sent()
    ids = torch.arange(60_000) + rank
    assert torch.equal(module(ids), kr.nn.Embedding(64, seed=0)(ids))
    dist.barrier()
    return _bytes_sent() - before


def test_two_hosts_train_as_one_process(hosts, tmp_path):
    sent = on_ranks(3, _trains, tmp_path / "run", hosts=hosts)
    assert sent[2] == pytest.approx(2 * 20_000 * (8 + 4 * 64), rel=0.1)


def _meet(fate):
    if fate == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if fate == "loses its link":
        cut_link()
    if fate == "stalls":
        # All its threads stop, and its sockets stay open. It goes on once rank 0 has given up.
        script = f"kill -STOP {os.getpid()}; read _ <wake; kill -CONT {os.getpid()}"
        subprocess.run(["sh", "-c", script], check=True)


def _loses_a_rank(rank, size, folder, fate):
    os.chdir(folder)
    model, large = shard(torch.nn.ModuleList([model_of(), kr.nn.Embedding(64)]))
    train(model, optimizer := optimizer_of(model), range(2), rank, size)
    kr.save("run", model, optimizer)
    prefetch(model.bags, batch_of(samples_of(0))[0])  # Its transfer outlives the failure.
    if rank == 2:
        wait, waits = Transfer.wait, iter(range(3))

        def wait_after_fate(transfer):
            """After the headers and the keys, with the rows on their way."""
            if next(waits, None) == 2:
                _meet(fate)
            return wait(transfer)

        Transfer.wait = wait_after_fate
    with pytest.raises(RuntimeError, match=f"rank {rank} has lost another rank"):  # noqa: PT012
        large(torch.arange(90_000)).sum().backward()
        large(torch.arange(3))
    with pytest.raises(RuntimeError, match="an earlier call failed halfway"):
        kr.save("run", model, optimizer)
    if rank == 0 and fate == "stalls":
        Path("wake").write_text("\n")


def _is_cut_off(rank, size):
    communicator = Communicator(None)
    items = torch.zeros(1 << 20)
    sizes = [0, len(items)], [0, 0]
    if rank == 1:
        transfer = communicator.start_all_to_all(items[:0], [0, 0], [len(items), 0], items.fill_(1))
        while items[0]:
            time.sleep(0.01)
        assert items[-1]
        _meet("dies")
    transfer = communicator.start_all_to_all(items, *sizes)
    with pytest.raises(RuntimeError, match="in the middle of a message"):
        transfer.wait()
    del transfer, communicator
    gc.collect()


def test_a_death_in_the_middle_of_a_message_is_noticed_before_the_timeout(hosts):
    hosts[1].slow_down()
    on_ranks(2, _is_cut_off, timeout=600, killed=1, hosts=hosts[1:])


@pytest.mark.parametrize("fate", ["dies", "stalls", "loses its link"])
def test_a_lost_host_raises_everywhere_and_leaves_the_checkpoint(hosts, tmp_path, fate):
    os.mkfifo(tmp_path / "wake")
    # A death needs no timeout: with this one, the ranks would be found to hang.
    timeout, killed = (600, 2) if fate == "dies" else (3, None)
    on_ranks(3, _loses_a_rank, tmp_path, fate, timeout=timeout, killed=killed, hosts=hosts)
    whole, loaded = model_of(), model_of()
    train(whole, optimizer_of(whole), range(2))
    kr.load(tmp_path / "run", loaded)
    assert loaded.grid.table.keys().tolist() == whole.grid.table.keys().tolist()
