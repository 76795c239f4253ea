"""Opens the dashboard under AppTest, and reads what a visitor would see."""

import json
from html.parser import HTMLParser

import pyarrow
from streamlit.testing.v1 import AppTest

from tilewatch.files import bundled

PAGES = ("overview", "commit", "layer", "compare", "headroom", "triage")


class Page(HTMLParser):
    def __init__(self, name="overview", **query):
        super().__init__()
        self.app = AppTest.from_file(str(bundled("dashboard") / "app.py"), default_timeout=60)
        if name != "overview":
            self.app.switch_page(f"views/{name}.py")
        self.app.query_params.update(query)
        self.refresh()

    def refresh(self):
        self.app.run()
        assert not self.app.exception, self.app.exception[0]
        self.text, self.tags, self.links, self.rows = "", set(), [], []
        self._in_row = False
        for element in self.app.get("html"):
            if element.proto.body.startswith('<div class="tw">'):
                self.feed(element.proto.body)
        return self

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "a":
            self.links.append(dict(attributes)["href"])
        elif tag == "tr":
            self.rows.append([])
        elif tag == "td":
            self.rows[-1].append("")
            self._in_row = True

    def handle_endtag(self, tag):
        self._in_row &= tag != "td"

    def handle_data(self, data):
        self.text += data
        if self._in_row:
            self.rows[-1][-1] += data

    def row(self, start):
        return next(row for row in self.rows if row and row[0].startswith(start))

    def said(self, kind):
        """The text of the `error`, `warning`, `info`, `success` or `code` elements."""
        return "\n".join(element.value for element in getattr(self.app, kind)).replace("\u2060", "")

    def charts(self):
        """Each chart's specification and the rows of its data."""
        for chart in self.app.get("vega_lite_chart"):
            tables = [chart.proto.data, *(dataset.data for dataset in chart.proto.datasets)]
            rows = [
                row
                for t in tables
                if t.data
                for row in pyarrow.ipc.open_stream(t.data).read_all().to_pylist()
            ]
            yield json.loads(chart.proto.spec), rows

    def marks(self, kind):
        return [row for _, rows in self.charts() for row in rows if row.get("kind") == kind]
