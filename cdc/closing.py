from abc import ABC, abstractmethod
from typing import Self


class Closing(ABC):
    """Closes at the end of its `with` block."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def close(self) -> None: ...
