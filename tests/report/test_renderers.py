import csv
import dataclasses
import io
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

import relest
from relest.report.renderers import RENDERERS, Renderer, render_result
from tests.helpers import SAMPLES

UNSAFE_LABELS = [
    "<script>alert(1)</script>",
    "$x$",
    "[bold]",
    "[/x]",
    "a|b",
    "=cmd()",
    "\x1b[2Jx",
    "x\ny",
    "*a*_b_",
    "![i](u)",
    ":smile:",
    "猫" * 50,
]
OLD, NEW = SAMPLES / "digits_old.csv", SAMPLES / "digits_new.csv"


def build_results():
    truth, pred = UNSAFE_LABELS * 3, UNSAFE_LABELS * 2 + UNSAFE_LABELS[::-1]
    by = {UNSAFE_LABELS[0]: truth}
    return [
        relest.estimate(correct=20, wrong=0),
        relest.estimate(wrong=3, total=10**12),
        relest.estimate(wrong=10**12, correct=0),
        relest.compare_losses(wrong=0, correct=1, loss=["linex:20", "asymmetric:3", "abs(p-q)**1.5"]),
        relest.compare_losses(counts=dict.fromkeys(UNSAFE_LABELS, 0) | {"x": 10**12}, interval="goodman"),
        relest.compare_losses(truth, pred),
        relest.metrics(truth, pred, by=by, metric=["macro_f1", "kappa"], positive=UNSAFE_LABELS[2]),
        relest.metrics(["ok"] * 3, ["ok", "ok", None]),
        relest.metrics([1, 0, 1], by=list("aab")),
        relest.metrics(np.array([[9, 1], [1, 9]]) * 10**12, matrix=True),
        relest.compare(truth, dict(zip(UNSAFE_LABELS[1:], (truth, pred, pred), strict=False)), by=by),
        relest.compare(OLD, NEW, by="ink", metric="kappa"),
        relest.gate(truth, pred, require=["recall[*] >= 0.5", "lr_positive[$x$] >= 2"], by=by),
        relest.gate(NEW, baseline=OLD),
        relest.count(truth, pred, by=by),
        relest.plan(max_error="5%"),
        relest.plan(half_width="1%"),
        relest.plan(detect="2%", disagree="10%"),
    ]


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.text += text


@pytest.fixture(params=build_results(), ids=lambda result: result.command)
def result(request):
    return request.param


def test_text_fits_80_columns_without_control_characters_or_nan(result):
    text = render_result(result, "table")
    assert max(map(cell_len, text.splitlines())) <= 80
    assert not re.search(r"[\x00-\x09\x0b-\x1f]|\b(nan|inf|None)\b|…", text)
    assert str(result) == text.rstrip()


def test_json_is_strict_and_results_are_frozen(result):
    content = json.loads(render_result(result, "json"), parse_constant=pytest.fail)
    assert content == result.to_dict()
    assert (content["schema"], content["command"]) == (1, result.command)
    assert content["notes"] == list(result.notes)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.notes = ()


def test_csv_is_rectangular_and_escapes_formulas(result):
    rows = list(csv.reader(io.StringIO(render_result(result, "csv"), newline="")))
    assert len({len(row) for row in rows}) == 1 < len(rows)
    assert not any(cell.startswith(("=", "@")) for row in rows for cell in row)


def test_labels_are_escaped_in_markdown_and_html(result):
    markdown = ParsedHtml(
        MarkdownIt("commonmark", {"html": True}).enable("table").render(render_result(result, "markdown"))
    )
    table_tags = {"table", "thead", "tbody", "tr", "th", "td"}
    assert markdown.tags <= {"h2", "h3", "p", "strong", "ul", "li", *table_tags}
    for page in (ParsedHtml(render_result(result, "html")), ParsedHtml(result._repr_html_())):
        assert not page.tags & {"script", "img", "link", "a"}
        assert not page.attributes & {"src", "href"}


def test_escaping_preserves_label_text():
    result = relest.metrics(UNSAFE_LABELS[:6] * 2, UNSAFE_LABELS[:6] * 2)
    for text in (
        str(result),
        ParsedHtml(render_result(result, "html")).text,
        ParsedHtml(result._repr_html_()).text,
    ):
        assert all(label in text for label in UNSAFE_LABELS[1:6])


def test_junit_reports_undecided_rules_as_failures():
    labels = UNSAFE_LABELS[:2] * 50 + UNSAFE_LABELS[6:8]
    suite = ElementTree.fromstring(
        render_result(relest.gate(labels, labels, require="recall[*] >= 0.9"), "junit")
    )[0]
    assert (suite.get("tests"), suite.get("failures")) == ("4", "2")
    assert {failure.get("type") for failure in suite.iter("failure")} == {"undecided"}


def test_html_includes_plots_command_version_and_checksums():
    html = render_result(relest.estimate(OLD), "html", command="relest estimate x.csv")
    assert all(
        part in html
        for part in ("<polygon", ">quadratic</text>", "relest estimate x.csv", relest.__version__)
    )
    assert re.search("SHA-256 <code>[0-9a-f]{64}<", html)


def test_html_of_1000_classes_has_forest_plot_heat_map_and_bounded_size():
    labels = np.arange(3000) % 1000
    html = render_result(relest.metrics(labels, np.where(np.arange(3000) < 900, labels + 1, labels)), "html")
    assert html.count('<td class="plot">') == 1000
    assert 'class="heat"' in html
    assert len(html) < 1.2 * 10**6


@pytest.mark.parametrize(
    ("wrong", "items", "expected"),
    [(13, 100, "13.73%"), (3, 10**6, "0.000300%"), (10**6 - 1, 10**6, "99.999900%")],
)
def test_decimals_depend_on_interval_width(wrong, items, expected):
    assert expected in str(relest.estimate(wrong=wrong, total=items))


def test_bound_is_not_rounded_to_rule_limit():
    assert "4.9508%" in str(relest.gate(wrong=0, total=59, max_error="4.951%"))


def test_registered_renderer_is_available_to_save_and_output(cli, monkeypatch, tmp_path):
    renderer = Renderer(lambda result, options: f"{result.items} items", (".toy",))
    monkeypatch.setitem(RENDERERS, "toy", renderer)
    relest.plan(max_error="5%").save(tmp_path / "saved.toy")
    assert cli("plan --max-error 5% -o", tmp_path / "written.TOY").exit_code == 0
    assert {path.read_text() for path in tmp_path.iterdir()} == {"59 items"}
    with pytest.raises(relest.InputError, match=r"\.xml or \.toy"):
        relest.plan(max_error="5%").save(tmp_path / "saved.pdf")


@pytest.mark.parametrize("format_name", RENDERERS)
def test_help_lists_each_format_and_extension(cli, format_name):
    help_text = cli("gate --help-all").stdout
    assert format_name in re.search(r"--format \[(.*)]", help_text)[1].split("|")
    assert RENDERERS[format_name].extensions[0] in help_text.partition("-o, --output")[2]
