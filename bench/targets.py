"""What our figure must be, given etcd's. `met` is None when that needs a figure we lack."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AtLeast:
    ratio: float

    def met(self, ours: float, etcd: float | None) -> bool | None:
        return None if etcd is None else ours >= self.ratio * etcd

    def __str__(self) -> str:
        return f">= {self.ratio:g}x"


@dataclass(frozen=True)
class AtMost:
    ratio: float

    def met(self, ours: float, etcd: float | None) -> bool | None:
        return None if etcd is None else ours <= self.ratio * etcd

    def __str__(self) -> str:
        return f"<= {self.ratio:g}x"


@dataclass(frozen=True)
class Never:
    def met(self, ours: float, etcd: float | None) -> bool | None:
        return ours == 0

    def __str__(self) -> str:
        return "none"


@dataclass(frozen=True)
class Under:
    limit: float

    def met(self, ours: float, etcd: float | None) -> bool | None:
        return ours < self.limit

    def __str__(self) -> str:
        return f"< {self.limit:,g}"


@dataclass(frozen=True)
class Over:
    limit: float

    def met(self, ours: float, etcd: float | None) -> bool | None:
        return ours > self.limit

    def __str__(self) -> str:
        return f"> {self.limit:,g}"


@dataclass(frozen=True)
class NoTarget:
    def met(self, ours: float, etcd: float | None) -> bool | None:
        return None

    def __str__(self) -> str:
        return "-"


Target = AtLeast | AtMost | Never | Under | Over | NoTarget
