import json
import os
import signal
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.testing import assert_close

import keyrow as kr
from keyrow._torch.distributed.communicator import Communicator
from keyrow._torch.nn.module import tables_in
from keyrow.distributed import shard
from ranks import gathered, on_ranks
from sharded import assert_same, contents, model_of, optimizer_of, train

pytestmark = pytest.mark.cpu_engine
OPTIONS = {"min_count": 2, "ttl_steps": 3, "max_rows": 1001}


def sharded_model(placement, seed=0):
    model = shard(model_of(seed, **OPTIONS), placement)
    return DDP(model), optimizer_of(model, eps=1e-3)


def whole_model(steps):
    model = model_of(**OPTIONS)
    train(model, optimizer := optimizer_of(model, eps=1e-3), range(steps))
    return model, optimizer


def manifest_of(path):
    return json.loads((path / "keyrow.json").read_bytes())


def _saves(rank, size, placement, path):
    trained = sharded_model(placement)
    for step in range(0, 9, 3):
        train(*trained, range(step, step + 3), rank, size)
        kr.save(path, *trained, extra={"rank": rank}, incremental=True)
    saves = {part["file"]["name"][:24] for part in manifest_of(path)["tables"][1]["parts"]}
    assert len(saves) == 3
    # A resumed job has the same bits as one that never stopped.
    kr.load(path, *(resumed := sharded_model(placement, 5)))
    for own in (trained, resumed):
        train(*own, range(9, 12), rank, size)
    assert_close(contents(*resumed), contents(*trained), atol=0, rtol=0)


def _loads(rank, size, path):
    for placement in ("rows", "tables"):
        own = sharded_model(placement, 5)
        assert kr.load(path, *own).extra == {"rank": 0}
        assert_same(own, whole := whole_model(9))
        inserts = sum(gathered(sum(table.stats()["inserts"] for table in tables_in(own[0]))))
        assert inserts == sum(table.stats()["inserts"] for table in tables_in(whole[0]))
    train(*own, range(9, 12), rank, size)
    assert_same(own, whole_model(12))


def _extends(rank, size, path):
    kr.load(path, *(own := sharded_model("rows", 5)))
    train(*own, range(9, 11), rank, size)
    kr.save(path, *own, incremental=True)


@pytest.mark.parametrize("placement", ["rows", "tables"])
def test_saved_on_four_ranks_it_loads_on_any_number(tmp_path, placement):
    on_ranks(4, _saves, placement, tmp_path)
    assert {table["max_rows"] for table in manifest_of(tmp_path)["tables"]} == {1001}
    for size in (1, 2, 3):
        on_ranks(size, _loads, tmp_path)
    on_ranks(3, _extends, tmp_path)
    assert (
        len({part["file"]["name"][:24] for part in manifest_of(tmp_path)["tables"][1]["parts"]})
        == 4
    )
    kr.load(tmp_path, *(single := whole_model(1)))
    assert_close(contents(*single), contents(*whole_model(11)), atol=1e-5, rtol=1e-5)


def _dies_in_a_save(rank, size, path, victim, meeting):
    trained = sharded_model("rows")
    train(*trained, range(3), rank, size)
    kr.save(path, *trained, extra=3)
    train(*trained, range(3, 6), rank, size)
    share, meetings = Communicator.all_gather, iter(range(9))

    def deadly(*arguments, **keywords):
        if rank == victim and next(meetings) == meeting:
            os.kill(os.getpid(), signal.SIGKILL)
        return share(*arguments, **keywords)

    with (
        mock.patch.object(Communicator, "all_gather", deadly),
        pytest.raises(RuntimeError, match="lost another rank"),
    ):
        kr.save(path, *trained, extra=6, incremental=meeting % 2)


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.slow
def test_a_rank_that_is_killed_in_a_save_leaves_a_whole_checkpoint(tmp_path, victim):
    for meeting, steps in enumerate([3, 3, 3, 6]):
        on_ranks(3, _dies_in_a_save, tmp_path, victim, meeting, killed=victim)
        single = whole_model(1)
        assert kr.load(tmp_path, *single).extra == steps
        assert_close(contents(*single), contents(*whole_model(steps)), atol=1e-5, rtol=1e-5)
    kr.save(tmp_path, *single)
    assert len({path.name[:24] for path in tmp_path.glob("*.safetensors")}) == 1


def _fails(rank, size, path):
    trained = sharded_model("rows")
    train(*trained, range(3), rank, size)
    with pytest.raises(FileNotFoundError):
        kr.load(path / "run", *trained)
    with pytest.raises(FileNotFoundError, match="cannot open it"):
        kr.save(path / str(rank), *trained)
    (path / str(rank)).mkdir(exist_ok=True)
    with pytest.raises(ValueError, match="one shared directory"):
        kr.save(path / str(rank), *trained)
    kr.save(path / "run", *trained)
    with pytest.raises(TypeError):
        kr.save(path / "run", *trained, extra=object() if rank else None)
    train(*trained, range(3, 5), rank, size)
    for part in manifest_of(path / "run")["tables"][1]["parts"]:
        file = path / "run" / part["file"]["name"]
        sound = gathered(file.read_bytes())[0]
        file.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1])) if rank == 0 else None
        dist.barrier()
        with pytest.raises(ValueError, match=file.name):
            kr.load(path / "run", *trained)
        file.write_bytes(sound) if rank == 0 else None
    assert_same(trained, whole_model(5))


def test_one_ranks_failure_is_that_of_all_and_changes_nothing(tmp_path):
    on_ranks(2, _fails, tmp_path)


def _loads_too_many(rank, size, path):
    def make(**options):
        return torch.nn.ModuleList(
            [shard(kr.nn.Embedding(2, **options)), kr.nn.Embedding(2, **options)]
        )

    for module in (model := make()):
        module.table.set(range(100), torch.ones(100, 2))
    kr.save(path, model)
    with pytest.warns(UserWarning, match="evicts 180 loaded rows"):
        assert kr.load(path, make(max_rows=10)).excess_rows == {"0.table": 90, "1.table": 90}


def _extends_a_damaged_base(rank, size, path):
    trained = sharded_model("rows")
    train(*trained, range(3), rank, size)
    kr.save(path, *trained)
    if rank == 0:
        file = path / manifest_of(path)["tables"][1]["parts"][1]["file"]["name"]
        file.write_bytes(file.read_bytes()[:-1] + bytes([file.read_bytes()[-1] ^ 1]))
    dist.barrier()
    with pytest.raises(ValueError, match="which this increment would delete"):
        kr.save(path, trained[0], incremental=True)
    kr.save(path, *trained, incremental=True)
    kr.load(path, *(loaded := sharded_model("rows", 5)))
    assert_close(contents(*loaded), contents(*trained), atol=0, rtol=0)


def _loses_nothing(rank, size, path):
    _loads_too_many(rank, size, path / "capped")
    _extends_a_damaged_base(rank, size, path / "damaged")


def test_ranks_agree_on_excess_rows_and_on_what_an_increment_cannot_do(tmp_path):
    on_ranks(2, _loses_nothing, tmp_path)


def _mixes(rank, size, path):
    def make():
        return torch.nn.ModuleList([shard(kr.nn.Embedding(2)), kr.nn.Embedding(2)])

    for module in (model := make()):
        module.table.set(range(9), torch.ones(9, 2))
    kr.save(path, model)
    kr.load(path, other := make())
    return [len(module.table) for module in other]


def test_a_table_that_is_not_sharded_is_saved_once(tmp_path):
    [first, whole], [second, copy] = on_ranks(2, _mixes, tmp_path)
    assert (first + second, whole, copy) == (9, 9, 9)
