"""Reads generated HTML the way a browser would."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self._text, self._rows, self._in_cell = set(), set(), [], [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}
        if tag == "tr":
            self._rows.append([])
        if tag in ("td", "th"):
            self._rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self._text.append(data)
        if self._in_cell:
            self._rows[-1][-1] += data

    @property
    def text(self):
        return " ".join("".join(self._text).split())

    @property
    def rows(self):
        """The cells of every table row, by the first line of its first cell."""
        return {row[0].strip().split("\n")[0]: [" ".join(cell.split()) for cell in row[1:]] for row in self._rows}
