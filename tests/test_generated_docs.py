"""The generated pages say what the code says."""

import pytest

from docgen.pages import PAGES, path_of, text_of


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_up_to_date(name):
    is_current = path_of(name).read_text("utf-8") == text_of(name)
    assert is_current, "run `make docs`"
