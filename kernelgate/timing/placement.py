"""Moving tensors about the heap between rounds. Runs in a sandbox.

Where a process's tensors happen to lie changes its times by several percent. Left alone they lie in the same place in
every round, and the interval would not show that.
"""

import random

import numpy as np

MOST_BLOCKS = 24
LARGEST_BLOCK = 2**22
_LINE, _PAGE = 64, 4096


class Padding:
    def __init__(self) -> None:
        self._rng = random.Random()
        self._blocks: list[np.ndarray] = []
        self._size = 0

    def shuffle(self, tensor_bytes: int) -> None:
        """Holds a random number of blocks, which take the places that the next tensors would otherwise get."""
        self._blocks = []
        size = min(tensor_bytes, LARGEST_BLOCK)
        if size != self._size:  # all of them once, so that no later round meets a page that was never touched
            self._size, self._blocks = size, [np.ones(size + _PAGE, np.uint8) for _ in range(MOST_BLOCKS)]
            return
        count = self._rng.randrange(MOST_BLOCKS)
        self._blocks = [np.empty(size + self._rng.randrange(0, _PAGE, _LINE), np.uint8) for _ in range(count)]
