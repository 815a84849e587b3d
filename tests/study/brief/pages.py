"""Reads a brief as a browser's parser would."""

import re
from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.elements, self.text = html, [], ""
        self.feed(re.sub(r"<(style|title)>.*?</\1>", "", html, flags=re.DOTALL))

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    @property
    def conclusion(self):
        return Page(re.search(r'<p class="conclusion.*?</p>', self.html, re.DOTALL)[0]).text

    def assert_is_a_brief(self):
        assert len(self.html.encode()) < 100_000
        assert not {"script", "img", "iframe", "a"} & {tag for tag, _ in self.elements}
        assert len(re.findall(r"\.(?: |$)", self.conclusion)) == 2
        parts = (self.conclusion, "What to do", "Evidence", "How far to trust it", "alibrated")
        places = [self.text.index(part) for part in parts]
        assert places == sorted(places)
        assert not re.search("packets|SACK|EVs|retransmi", self.text[: places[2]])
