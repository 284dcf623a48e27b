"""Rendering of gates as JUnit XML, with a test suite for each gate and a test case for each rule."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from relest.api.gate import GateResult
from relest.api.gate_suite import GateRun, GateSuiteResult
from relest.api.result import Result
from relest.report.blocks import escape_control_characters
from relest.report.pages.gate import explain_rule

_TAGS_BY_TOTAL = {"tests": "testcase", "failures": "failure", "errors": "error"}


def render_gates(result: Result) -> str:
    """Render one gate or a suite of gates."""
    assert isinstance(result, GateResult | GateSuiteResult)
    root = Element("testsuites", name="relest gate")
    for run in result.gates if isinstance(result, GateSuiteResult) else [GateRun("", result)]:
        name = escape_control_characters(run.name)
        suite = SubElement(root, "testsuite", name=f"relest gate {name}".strip())
        class_name = f"relest.gate.{name}" if name else "relest.gate"
        if run.result is None:
            case = SubElement(suite, "testcase", classname=class_name, name="options and input are valid")
            SubElement(case, "error", message=escape_control_characters(run.error))
        else:
            _add_rules(suite, run.result, class_name)
        _set_totals(suite, _TAGS_BY_TOTAL | {"skipped": "skipped"})
    _set_totals(root, _TAGS_BY_TOTAL)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _set_totals(element: Element, tags_by_total: dict[str, str]) -> None:
    for total, tag in tags_by_total.items():
        element.set(total, str(len(element.findall(f".//{tag}"))))


def _add_rules(suite: Element, result: GateResult, class_name: str) -> None:
    for rule in result.rules:
        case = SubElement(suite, "testcase", classname=class_name, name=escape_control_characters(rule.rule))
        text = explain_rule(rule, result.procedure)
        if rule.verdict == "pass":
            SubElement(case, "system-out").text = text
        elif rule.verdict == "undecided" and result.allow_undecided:
            SubElement(case, "skipped", message=f"undecided: {text}")
        else:  # CI shows a skipped test as green, so an undecided rule is otherwise a failure
            SubElement(case, "failure", type=rule.verdict, message=f"{rule.verdict}: {text}").text = text
    lines = [*(f"{role} = {column}" for role, column in (result.columns or {}).items()), *result.notes]
    SubElement(suite, "system-out").text = "\n".join(map(escape_control_characters, lines))
