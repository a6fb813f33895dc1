"""`make docs`: write the generated pages of docs/reference."""

from docgen.pages import PAGES, path_of, text_of

for name in PAGES:
    path_of(name).write_text(text_of(name), "utf-8", newline="\n")
