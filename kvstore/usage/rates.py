"""Hold each access token to its rate. Each node counts by itself, and forgets at a restart."""

from kvstore.api import limits
from kvstore.api.errors import RateLimited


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


class RateLimits:
    def __init__(self) -> None:
        self._allowances: dict[int, Allowance] = {}

    def charge(self, token: int, max_rate: float, cost: int, now_ms: float) -> RateLimited | None:
        """Returns the refusal, if the token is past its rate."""
        if (allowance := self._allowances.get(token)) is None:
            if len(self._allowances) >= 2 * limits.TOKENS_MAX:  # Half of these tokens have ended.
                self._allowances.clear()
            allowance = self._allowances[token] = Allowance(max_rate, burst=max(max_rate, 1))
        if not (wait_ms := allowance.spend(cost, now_ms)):
            return None
        return RateLimited(
            f"this token is past its max_rate of {max_rate:,.10g} operations a second on this node",
            retry_after=round(wait_ms / 1000 + 0.0005, 3),
        )
