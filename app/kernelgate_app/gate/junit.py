"""An outcome as JUnit XML. Only a pass is a pass: what is not a `failure` is an `error`, and never `skipped`."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from kernelgate_app.gate import wording
from kernelgate_app.gate.config import CONFIG_FILE
from kernelgate_app.gate.results import Summary

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render(summary: Summary) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="kernelgate")
    for problem in summary.selection.problems:
        case = SubElement(suite, "testcase", classname="kernelgate", name=CONFIG_FILE, file=CONFIG_FILE)
        SubElement(case, "failure", type="bad_configuration", message=problem).text = problem
    for result in summary.results:
        task, report, text = result.task, result.report, wording.describe(summary, result)
        case = SubElement(suite, "testcase", classname="kernelgate", name=task.title, file=task.check.submission)
        case.set("time", f"{report.duration_s if report else 0:.3f}")
        if result.state != "passed":
            tag = "failure" if result.state == "failed" else "error"
            SubElement(case, tag, type=result.state, message=result.cause).text = text
        SubElement(case, "system-out").text = f"{text}\n{report.log if report else ''}"
    for name, path in {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}.items():
        suite.set(name, str(len(suite.findall(path))))
    ElementTree.indent(root)
    document = _NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{document}\n'
