"""Under a `DataLoader` with workers, the epochs are those of plain iteration."""

import copy
import multiprocessing
import pickle
from itertools import islice, repeat

import pytest
from torch.utils.data import ChainDataset, DataLoader, IterableDataset, get_worker_info

import keyrow as kr

pytestmark = pytest.mark.cpu_engine


def generated():
    dataset = kr.data.RandomRecDataset(2, 12, ["a"], [10**6])
    return kr.data.make_loaders(dataset, shuffle=True, seed=3)[0]


@pytest.fixture(params=["generated", "log"])
def make(request, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("click,user\n" + "".join(f"{i % 2},u{i}\n" for i in range(24)))
    if request.param == "generated":
        return generated
    return lambda: kr.data.ClickLog(path, 2, shuffle_buffer=24, seed=3)


def ids(batches):
    return [batch.sparse_features.values().tolist() for batch in batches]


def first_epochs(source, count=6):
    epochs = [ids(source) for _ in range(count)]
    assert len(set(map(str, epochs))) == count
    return epochs


@pytest.mark.parametrize("persistent", [False, True])
def test_each_epoch_has_its_own_order(make, persistent):
    expected, source = first_epochs(make()), make()
    loader = DataLoader(source, None, num_workers=2, persistent_workers=persistent)
    assert ids(loader) == expected[0]
    assert ids(islice(loader, 1)) == expected[1][:1]
    assert ids(loader) == expected[2]
    source.set_epoch(1)
    assert ids(loader) == expected[1]
    assert ids(source) == expected[2]
    assert ids(DataLoader(ChainDataset([source]), None, num_workers=1)) == expected[3]
    assert ids(loader) == expected[4]


def test_only_the_resumed_epoch_skips_rows(make):
    expected, first, second = first_epochs(make()), make(), make()
    list(islice(first, 5))
    second.load_state_dict(first.state_dict())
    loader = DataLoader(second, None, num_workers=2)
    assert [ids(loader), ids(loader)] == [expected[0][5:], expected[1]]


def test_a_position_that_only_the_workers_know_is_not_made_up(make):
    expected, first, second = first_epochs(make()), make(), make()
    ids(DataLoader(first, None, num_workers=1))
    with pytest.raises(RuntimeError, match="set_epoch"):
        first.state_dict()
    first.set_epoch(1)
    second.load_state_dict(first.state_dict())
    assert ids(second) == expected[1]


def test_copies_count_for_themselves():
    expected, source = first_epochs(generated()), generated()
    ids(DataLoader(source, None, num_workers=1))
    for own in (
        copy.copy(source),
        copy.deepcopy(source),
        pickle.loads(pickle.dumps(source)),
        source,
    ):
        assert ids(own) == expected[1]


def test_workers_that_are_not_forked_share_the_count():
    context = multiprocessing.get_context("forkserver")
    loader = DataLoader(generated(), None, num_workers=1, multiprocessing_context=context)
    assert [ids(loader), ids(loader)] == first_epochs(generated(), 2)


def test_ranks_that_inherit_one_data_set_see_the_same_orders():
    context, source = multiprocessing.get_context("fork"), generated()
    results = context.SimpleQueue()

    def rank():
        loader = DataLoader(source, None, num_workers=2)
        results.put([ids(loader), ids(loader)])

    for _ in range(2):
        (process := context.Process(target=rank)).start()
        process.join()
        assert process.exitcode == 0
        assert results.get() == first_epochs(generated(), 2)


def test_a_sequence_loader_shuffles_anew_with_workers():
    def orders(workers):
        samples = [{"input_ids": [number]} for number in range(12)]
        loader = kr.data.PromptDataLoader(samples, 2, workers, 3, None, False)
        return [[int(p) for batch in loader for p in batch["prompts"]] for _ in range(2)]

    first, second = orders(2)
    assert first != second
    assert [first, second] == orders(0)


class EndlessForOneWorker(IterableDataset):
    """In its first iteration, it keeps the second worker from what follows it in a chain."""

    begun = False

    def __iter__(self):
        is_endless, self.begun = get_worker_info().id == 1 and not self.begun, True
        return repeat(0) if is_endless else iter(())


def test_persistent_workers_stay_in_step_after_one_missed_an_epoch():
    expected, chain = first_epochs(generated()), ChainDataset([EndlessForOneWorker(), generated()])
    loader = DataLoader(chain, None, num_workers=2, persistent_workers=True)
    assert ids(islice(loader, 1)) == expected[0][:1]
    assert [ids(loader), ids(loader)] == expected[1:3]
