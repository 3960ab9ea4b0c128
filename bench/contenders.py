"""A sum-pooled lookup, and with an optimizer its backward and update, in each of three engines."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import keyrow as kr
from bench.harness import Contender
from bench.workloads import RowBatch, Workload, spread

LR = 0.01


def fill(weight: torch.Tensor, block: torch.Tensor) -> None:
    for part in weight.detach().split(len(block)):
        part.copy_(block[: len(part)])


def offsets_of(lengths: torch.Tensor) -> torch.Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.flatten()]).cumsum(0)


def keyed_batch(batch: RowBatch) -> kr.KeyedJaggedTensor:
    names = [f"t{t}" for t in range(len(batch.rows))]
    ids = spread(torch.cat(batch.rows))
    return kr.KeyedJaggedTensor(names, ids, lengths=batch.lengths.flatten())


class Engine(Contender):
    """With no optimizer named, it only looks up."""

    def __init__(self, workload: Workload, optimizer: str | None) -> None:
        self.batch_count = workload.batch_count
        self.gradient = None if optimizer is None else workload.gradient()
        self.optimizer: torch.optim.Optimizer | None = None
        torch.set_grad_enabled(optimizer is not None)

    def forward(self, batch: int) -> torch.Tensor:
        raise NotImplementedError

    def run(self, batch: int) -> torch.Tensor:
        output = self.forward(batch)
        if self.gradient is not None:
            output.backward(self.gradient)
        self.update()
        return output

    def update(self) -> None:
        if self.optimizer is not None:
            self.optimizer.step()
            self.optimizer.zero_grad()


class Keyrow(Engine):
    def __init__(self, workload: Workload, optimizer: str | None, filled: bool = True) -> None:
        super().__init__(workload, optimizer)
        configs = [kr.TableConfig(f"t{t}", workload.dim) for t in range(len(workload.sizes))]
        self.module = kr.nn.EmbeddingBagCollection(configs, device=workload.device)
        self.module.train(optimizer is not None)
        self.prepare()
        block = workload.weight_block()
        for table, size in zip(self.module.tables.values(), workload.sizes, strict=True):
            for rows in (
                torch.arange(size, device=workload.device).split(len(block)) if filled else ()
            ):
                table.set(spread(rows), block[: len(rows)])
        if optimizer is not None:
            self.use(optimizer)
        self.batches = [keyed_batch(batch) for batch in workload.batches()]

    def use(self, optimizer: str) -> None:
        kinds = {"adagrad": kr.optim.RowwiseAdagrad, "adamw": kr.optim.AdamW, "sgd": kr.optim.SGD}
        self.optimizer = kinds[optimizer](self.module, lr=LR)

    def prepare(self) -> None:
        """Runs while the tables are empty, and have no optimizer."""

    def forward(self, batch: int) -> torch.Tensor:
        output: kr.KeyedTensor = self.module(self.batches[batch])
        return output.values()


class PyTorch(Engine):
    def __init__(self, workload: Workload, optimizer: str | None) -> None:
        super().__init__(workload, optimizer)
        torch.sparse.check_sparse_tensor_invariants.disable()
        self.bags = []
        block = workload.weight_block()
        for size in workload.sizes:
            weight = torch.empty(size, workload.dim, device=workload.device)
            fill(weight, block)
            self.bags.append(
                torch.nn.EmbeddingBag.from_pretrained(
                    weight,
                    freeze=optimizer is None,
                    mode="sum",
                    sparse=True,
                    include_last_offset=True,
                )
            )
        if optimizer is not None:
            kinds: dict[str, Callable[..., torch.optim.Optimizer]] = {
                "adagrad": torch.optim.Adagrad,
                "adamw": torch.optim.SparseAdam,
                "sgd": torch.optim.SGD,
            }
            self.optimizer = kinds[optimizer]([bag.weight for bag in self.bags], lr=LR)
        self.batches = [
            list(zip(batch.rows, map(offsets_of, batch.lengths), strict=True))
            for batch in workload.batches()
        ]

    def forward(self, batch: int) -> torch.Tensor:
        outputs: list[torch.Tensor] = [
            bag(*inputs) for bag, inputs in zip(self.bags, self.batches[batch], strict=True)
        ]
        return torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]


def load_fbgemm() -> Any:
    # The wheel falls back to scalar reference kernels unless torch's symbols are global.
    ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"), ctypes.RTLD_GLOBAL)
    from fbgemm_gpu import split_table_batched_embeddings_ops_training

    return split_table_batched_embeddings_ops_training


class Fbgemm(Engine):
    def __init__(self, workload: Workload, optimizer: str | None) -> None:
        super().__init__(workload, optimizer)
        ops = load_fbgemm()
        place = ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU
        if workload.device.type == "cuda":
            place = ops.EmbeddingLocation.DEVICE, ops.ComputeDevice.CUDA
        kinds = {"adagrad": ops.OptimType.EXACT_ROWWISE_ADAGRAD, "adamw": ops.OptimType.ADAM}
        self.module = ops.SplitTableBatchedEmbeddingBagsCodegen(
            [(size, workload.dim, *place) for size in workload.sizes],
            optimizer=kinds.get(optimizer or "", ops.OptimType.EXACT_SGD),
            learning_rate=LR,
            eps=1e-10,
            bounds_check_mode=ops.BoundsCheckMode.NONE,
        )
        block = workload.weight_block()
        for weight in self.module.split_embedding_weights():
            fill(weight, block)
        self.batches = [(torch.cat(b.rows), offsets_of(b.lengths)) for b in workload.batches()]

    def forward(self, batch: int) -> torch.Tensor:
        output: torch.Tensor = self.module(*self.batches[batch])
        return output
