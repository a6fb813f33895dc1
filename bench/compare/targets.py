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


@dataclass(frozen=True)
class Both:
    """A limit of our own, and a ratio to etcd."""

    limit: Under | Over
    ratio: AtLeast | AtMost

    def met(self, ours: float, etcd: float | None) -> bool | None:
        return self.limit.met(ours, etcd) and self.ratio.met(ours, etcd)

    def __str__(self) -> str:
        return f"{self.limit}, {self.ratio}"


Target = AtLeast | AtMost | Never | Under | Over | Both | NoTarget
