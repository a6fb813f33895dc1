"""Hold each access token to its rate. Each node counts by itself, and forgets at a restart."""

from math import ceil

from kvstore.api import limits
from kvstore.api.errors import RateLimited

_QUICK_REFUSALS_PER_SECOND = 100
_HOLD_MS = 500  # Less than the second that a token can save up, so that it still gets its rate.


class Allowance:
    """A token bucket that can be overdrawn, so that even a cost above its size gets its turn."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_ms = per_second / 1000
        self._burst = self._left = burst
        self._counted_ms = 0.0

    def spend(self, cost: int, now_ms: float) -> float:
        """Returns 0, or else spends nothing and returns how long it will be until it can."""
        earned = (now_ms - self._counted_ms) * self._per_ms
        self._left, self._counted_ms = min(self._burst, self._left + earned), now_ms
        if self._left < 1:
            return (1 - self._left) / self._per_ms
        self._left -= cost
        return 0


class Rate:
    """Of one token."""

    def __init__(self, max_rate: float) -> None:
        self.operations = Allowance(max_rate, burst=max(max_rate, 1))
        self._quick_refusals = Allowance(_QUICK_REFUSALS_PER_SECOND, _QUICK_REFUSALS_PER_SECOND)

    def hold_ms(self, now_ms: float) -> float:
        """How long to keep a refusal back. Each costs about as much as a put, so a client that
        ignores them must not be able to ask again at once."""
        return _HOLD_MS if self._quick_refusals.spend(1, now_ms) else 0


class Rates:
    def __init__(self) -> None:
        self._by_token: dict[int, Rate] = {}

    def of(self, token: int, max_rate: float) -> Rate:
        if (rate := self._by_token.get(token)) is None:
            if len(self._by_token) >= 2 * limits.TOKENS_MAX:  # Half of these tokens have ended.
                self._by_token.clear()
            rate = self._by_token[token] = Rate(max_rate)
        return rate


def refusal(max_rate: float, wait_ms: float) -> RateLimited:
    return RateLimited(
        f"this token is past its max_rate of {max_rate:,.10g} operations a second on this node",
        retry_after=ceil(wait_ms) / 1000,
    )
