"""Private: the methods that `torch.distributed.checkpoint` looks for on modules and tensors.

Buys: it raises for a table, where it would silently lose the rows that do not fit a fixed shape.
Assumes: it calls one of these methods before it reads or writes an entry.
Test: `test_torchs_distributed_checkpoint_names_kr_save`.
"""

from typing import NoReturn


class RefusesDistributedCheckpoint:
    def _fqn_modifiers(self, *_: object) -> NoReturn:
        raise RuntimeError(
            "[checkpoint] torch.distributed.checkpoint needs tensors of fixed shapes, and a table "
            "grows. Use kr.save(path, model, optimizer) and kr.load(path, model, optimizer)"
        )

    # `get_state_dict` asks a module for the above. `save` and `load` ask a tensor for these.
    __create_write_items__ = __create_chunk_list__ = _fqn_modifiers
