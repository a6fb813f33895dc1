"""What the sender of a request may do. Each check raises if it may not."""

from kvstore.state.spans import Span


class Caller:
    """With access control off, anyone may do anything."""

    admin = True

    def check_read(self, span: Span) -> None:
        pass

    def check_write(self, span: Span) -> None:
        pass


ANYONE = Caller()
