"""Reading, pinning and copying ahead of the training step."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import methodcaller
from typing import Any, Generic, TypeVar

import torch

from keyrow._base.arguments import count
from keyrow._base.public import public
from keyrow._base.threads import in_background
from keyrow._torch.devices import Device

_Item = TypeVar("_Item")


@public("keyrow.data")
def prefetch(
    loader: Iterable[_Item], device: Device = None, *, depth: int = 2
) -> "Prefetcher[_Item]":
    """The loader's batches, on `device` if one is given, made `depth` ahead on another thread.

    A batch may be a `Batch`, a tensor, or lists, tuples and dicts of those. An error comes in its
    turn. The thread ends when an iteration does, or is abandoned.
    """
    return Prefetcher(
        loader,
        None if device is None else torch.device(device),
        count("prefetch", "depth", depth, least=1),
    )


class Prefetcher(Generic[_Item]):
    def __init__(self, loader: Iterable[_Item], device: torch.device | None, depth: int) -> None:
        self._loader, self._device, self._depth = loader, device, depth
        self._state: Any = None  # The loader's, as of the last batch that was handed out.

    def state_dict(self) -> Any:
        """The loader's position after the last batch that came out here, for its own
        `load_state_dict`. The loader itself has read further."""
        return self._loader.state_dict() if self._state is None else self._state  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[_Item]:
        source, position = iter(self._loader), getattr(self._loader, "state_dict", None)
        if position is None:
            return self._ahead(source)
        self._state = position()
        return self._tracked(source, position)

    def _tracked(self, source: Iterator[_Item], position: Callable[[], Any]) -> Iterator[_Item]:
        states: deque[Any] = deque()

        def noted() -> Iterator[_Item]:
            for item in source:
                states.append(position())
                yield item

        for item in self._ahead(noted()):
            self._state = states.popleft()
            yield item
        self._state = None

    def _ahead(self, source: Iterator[_Item]) -> Iterator[_Item]:
        device = self._device
        if device is None:
            return in_background(source, self._depth)
        if device.type != "cuda":
            return in_background((moved(item, device) for item in source), self._depth)
        return self._through_side_stream(source, device)

    def _through_side_stream(
        self, source: Iterator[_Item], device: torch.device
    ) -> Iterator[_Item]:
        stream = torch.cuda.Stream(device)

        def copies() -> Iterator[tuple[Any, Any]]:
            with torch.cuda.stream(stream):  # Also for whatever the loader itself does on the GPU.
                for item in source:
                    yield moved(_each(item, _pinned), stream.device, True), stream.record_event()

        for item, copied in in_background(copies(), self._depth):
            home = torch.cuda.current_stream(stream.device)
            home.wait_event(copied)
            _each(item, methodcaller("record_stream", home))
            yield item


def moved(item: Any, device: torch.device, non_blocking: bool = False) -> Any:
    return _each(item, lambda part: part.to(device, non_blocking=non_blocking))


def _each(item: Any, function: Callable[[Any], Any]) -> Any:
    if hasattr(item, "record_stream"):
        return function(item)
    if isinstance(item, Mapping):
        return {key: _each(value, function) for key, value in item.items()}
    if isinstance(item, list | tuple):
        values = [_each(value, function) for value in item]
        return type(item)(*values) if hasattr(item, "_fields") else type(item)(values)
    return item


def _is_on_cpu(part: Any) -> bool:
    tensor = part if isinstance(part, torch.Tensor) else getattr(part, "labels", None)
    return bool((part.values() if tensor is None else tensor).is_cpu)


def _pinned(part: Any) -> Any:
    return part.pin_memory() if _is_on_cpu(part) else part
