import re
from xml.etree import ElementTree

import pytest

import relest
from relest.report.latex import escape_latex
from relest.report.renderers import render_result
from tests.helpers import SAMPLES

OLD = SAMPLES / "digits_old.csv"
LABELS = ["</text><script>", r"\input{x} 50% & $_#", "[a]--b", "猫 é"]


def test_svg_keeps_labels_as_text():
    root = ElementTree.fromstring(render_result(relest.metrics(LABELS * 5, LABELS * 5), "svg"))
    assert set(LABELS) <= {element.text for element in root.findall(".//{*}text")}
    assert len(root.findall(".//{*}circle")) == len(LABELS)


def test_svg_without_plot_is_rejected(tmp_path):
    with pytest.raises(relest.InputError, match="no plot"):
        relest.plan(max_error=0.05).save(tmp_path / "plan.svg")
    assert not list(tmp_path.iterdir())


def test_latex_escapes_special_characters():
    assert escape_latex(LABELS[1]) == r"\textbackslash{}input\{x\} 50\% \& \$\_\#"
    assert escape_latex(LABELS[2]) == "{[}a{]}-{}-b"
    assert r"quadratic & mean & 13.73\%" in render_result(relest.estimate(correct=87, wrong=13), "latex")


def test_data_frame_equals_csv():
    result = relest.metrics(OLD, by="ink")
    header, *rows = render_result(result, "csv").splitlines()
    frame = result.to_pandas()
    assert (list(frame.columns), len(frame)) == (header.split(","), len(rows))


def test_flat_dict_has_error_and_bounds():
    for result in (relest.metrics(OLD, by="ink"), relest.estimate(OLD)):
        numbers = result.to_flat_dict()
        assert numbers["error"] == pytest.approx(33 / 899)
        assert [numbers["error_lower"], numbers["error_upper"]] == pytest.approx([0.0254, 0.0512], abs=1e-4)
        assert all(re.fullmatch(r"[\w./-]+", key) for key in numbers)
    assert relest.gate(OLD, max_error=0.1).to_flat_dict()["passed"] == 1


def test_likelihood_ratio_keeps_significant_digits():
    assert re.search(r"lr_negative +0\.043", str(relest.metrics(tp=89, fp=2, fn=4, tn=804)))


def test_intervals_do_not_wrap():
    for wrong in range(1, 400, 7):
        assert not re.search(r"%\nto | to\n\d", str(relest.estimate(correct=wrong**2, wrong=wrong)))
    metrics = [f"recall[{digit}]" for digit in range(6)]
    for line in str(relest.metrics(OLD, by="ink", metric=metrics)).splitlines():
        assert len(line) <= 80
        assert line.count("[") == line.count("]")
