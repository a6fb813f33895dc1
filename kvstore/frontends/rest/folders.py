"""`GET /v1/kv` with a `delimiter`."""

from msgspec import UNSET, Struct

from kvstore.api import limits
from kvstore.api.errors import InvalidRequest
from kvstore.api.rest import positions, replies, requests
from kvstore.api.rest.positions import Cursor
from kvstore.frontends.rest import encoding
from kvstore.service.context import RequestContext
from kvstore.service.futures import in_slices
from kvstore.service.service import Service
from kvstore.state.folders import Folder, Level


class LevelOptions(Struct, frozen=True):
    delimiter_base64: bytes | None = None
    min_bytes: requests.Natural | None = None

    def to_level(self, form: requests.List, cluster: int) -> Level | None:
        """None for a plain list. A cursor carries on at the level that it came from."""
        prefix, delimiter = form.prefix_base64, self.delimiter_base64  # A query has these forms.
        if form.cursor is not None:
            cursor = positions.read_cursor(form.cursor, cluster)
            is_other_prefix = cursor.delimiter and prefix not in (None, cursor.prefix)
            if is_other_prefix or delimiter not in (None, cursor.delimiter):
                raise InvalidRequest("the cursor is from a list with another prefix or delimiter")
            prefix, delimiter = cursor.prefix, cursor.delimiter or None
        if delimiter is None:
            if self.min_bytes is not None:
                raise InvalidRequest("min_bytes needs a delimiter")
            return None
        if not 0 < len(delimiter) <= limits.DELIMITER_BYTES_MAX:
            raise InvalidRequest(f"a delimiter is 1 to {limits.DELIMITER_BYTES_MAX} bytes")
        if form.count_only or (form.start_base64, form.end_base64) != (None, None):
            raise InvalidRequest("a delimiter goes with a prefix, not start, end or count_only")
        return Level(prefix or b"", delimiter, self.min_bytes or 0)


async def page_of(
    service: Service, context: RequestContext, level: Level, form: requests.List
) -> replies.Page:
    listing = form.to_operation(service.cluster)
    found = await service.keys.list_level(context, level, listing)
    entries = await in_slices(encoding.entries(found.keys))
    for entry, size in zip(entries, found.sizes, strict=True):
        entry.bytes = size
    page = replies.Page(found.revision, entries, None, folders=list(map(_folder, found.folders)))
    page.total = _folder(found.total) if found.total else UNSET
    if found.rest:
        place = service.cluster, found.revision, found.rest, listing.reverse
        page.cursor = positions.write_cursor(Cursor(*place, level.prefix, level.delimiter))
    return page


def _folder(folder: Folder) -> replies.Folder:
    name = encoding.named("prefix", folder.prefix)
    return replies.Folder(**name, count=folder.count, bytes=folder.size)
