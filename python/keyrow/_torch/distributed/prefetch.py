"""The call that sends a batch's ids ahead of its lookup."""

import torch

from keyrow._base.public import public
from keyrow._torch.distributed.inputs import Inputs
from keyrow._torch.eager import eager
from keyrow._torch.jagged.keyed_jagged_tensor import KeyedJaggedTensor
from keyrow._torch.nn.collections import EmbeddingBagCollection, EmbeddingCollection
from keyrow._torch.tensors import as_float32


@public("keyrow.distributed")
@eager
def prefetch(
    collection: EmbeddingBagCollection | EmbeddingCollection, features: KeyedJaggedTensor
) -> None:
    """Starts to send the ids of a coming batch to their ranks, and returns while they travel. All
    ranks call it.

    It reads no row and changes no result. A lookup uses the ids if all ranks pass it the batches
    that they passed here, and otherwise sends its own. The two latest calls are kept. It does
    nothing for a collection that is not sharded, or has global inputs.
    """
    if not isinstance(collection, EmbeddingBagCollection | EmbeddingCollection):
        raise TypeError(
            "[prefetch] collection must be an EmbeddingBagCollection or an EmbeddingCollection, "
            f"not {type(collection).__name__}"
        )
    if (shards := collection._shards) is None or shards.is_global:
        return
    with shards.communicator.collective():
        layout = collection._layout(features)
        native = collection._bind(features.keys(), collection._uses)
        assert not isinstance(native, list)
        pooled, weights = isinstance(collection, EmbeddingBagCollection), None
        if isinstance(collection, EmbeddingBagCollection) and collection.is_weighted():
            given: torch.Tensor | None = features.weights_or_none()
            if given is None:
                raise ValueError(
                    "[prefetch] the collection is weighted, and the batch has no weights"
                )
            weights = as_float32("prefetch", "weights", given).to(collection.device)
        inputs = Inputs(features.values(), layout, weights, collection.device)
        shards.prefetch(native, inputs, pooled, collection._mode(insert=True))
