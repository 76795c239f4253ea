"""Opens the dashboard under AppTest, and reads what a visitor would see."""

import csv
import io
import json
import shlex
from html.parser import HTMLParser
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import pyarrow
import streamlit
from streamlit.testing.v1 import AppTest, app_test

from tilewatch.model.files import bundled

PAGES = ("overview", "commit", "layer", "compare", "headroom", "triage")

# Each AppTest would read the metadata of every installed package, for components that no page uses.
app_test.BidiComponentManager.discover_and_register_components = lambda *_, **__: None


class Page(HTMLParser):
    def __init__(self, name="overview", **query):
        super().__init__()
        self.app = AppTest.from_file(str(bundled("dashboard") / "app.py"), default_timeout=60)
        if name != "overview":
            self.app.switch_page(f"views/{name}.py")
        self.app.query_params.update(query)
        self.refresh()

    @classmethod
    def at(cls, link):
        address = urlsplit(link)
        return cls(address.path.removeprefix("./") or "overview", **parse_qs(address.query))

    def refresh(self):
        self._downloads = {}
        button = streamlit.download_button

        def download_button(label, data, name, *arguments, **options):
            self._downloads[name] = data
            return button(label, data, name, *arguments, **options)

        with mock.patch.object(streamlit, "download_button", download_button):
            self.app.run()
        assert not self.app.exception, self.app.exception[0]
        self.text, self.tags, self.links, self.rows = "", set(), [], []
        self.elements, self._in_row = [], False
        for element in self.app.get("html"):
            if element.proto.body.startswith('<div class="tw">'):
                self.feed(element.proto.body)
        return self

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.elements.append(dict(attributes))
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

    def of_class(self, name):
        """The attributes of each element that has it."""
        return [element for element in self.elements if name in element.get("class", "").split()]

    def csv(self, name):
        return list(csv.DictReader(io.StringIO(self._downloads[f"tilewatch-{name}.csv"]())))

    def query(self):
        return {
            name: value if isinstance(value, str) else value[0]
            for name, value in self.app.query_params.items()
        }

    def commands(self):
        """By code block, the arguments of each `tilewatch` command."""
        blocks = (code.value.splitlines() for code in self.app.code if code.value.startswith("tilewatch "))
        return [[shlex.split(line)[1:] for line in block] for block in blocks]

    def widget(self, kind, start):
        return next(widget for widget in getattr(self.app, kind) if (widget.key or "").startswith(start))

    def accept(self, commit, why, only=""):
        """Picks the findings whose label holds `only`, and submits the form."""
        picker = self.widget("multiselect", f"picks {commit}")
        offer = self.app.session_state[picker.key.replace("picks", "offer", 1)]
        picker.set_value([pick for pick, label in offer.items() if only in label])
        self.widget("text_input", f"why {commit}").input(why)
        self.widget("button", f"submit {commit}").click()
        return self.refresh()
