"""Writes the parts of docs/ that come from the code. With --check, only says whether they are current."""

import ast
import json
import sys
from pathlib import Path

from margins import PARTS, margins, unlisted

from pytest_gpuaccept.core.shipped import SUITES
from pytest_gpuaccept.parsers.kernel_messages import MESSAGES
from pytest_gpuaccept.plugin.collection import SUBJECTS
from pytest_gpuaccept.results.schemas import KINDS, json_schema
from pytest_gpuaccept.rules.xid_table import XIDS
from pytest_gpuaccept.spec import evidence
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS
from pytest_gpuaccept.spec.metrics import METRICS
from pytest_gpuaccept.spec.plan import PLANS, load_plan

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARK = "<!-- The rest is written by scripts/generate_docs.py. -->\n"


def table(*rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]) + "\n"


def checks():
    names = ("software", "quick", "standard", "full", "vendor", "burn-in", "delivery", "llm", "vision")
    plans = [load_plan(name) for name in names]
    assert len(plans) == len(PLANS.files)
    for suite in SUBJECTS:
        module = ast.parse((SUITES / f"test_{suite}.py").read_text())
        rows = []
        for function in module.body:
            if isinstance(function, ast.FunctionDef) and function.name.startswith("test_"):
                check = f"{suite}.{function.name.removeprefix('test_')}"
                claim = " ".join(ast.get_docstring(function).partition("\n\n")[0].split())
                first = next((plan.name for plan in plans if plan.includes(check)), "your own")
                rows.append((f"`{check}`", first, claim))
        yield f"## {suite}\n\n{ast.get_docstring(module)}\n\n" + table(("check", "from plan", "what it proves"), *rows)
    rows = [(f"`{name}`", metric.unit, metric.meaning) for name, metric in METRICS.items()]
    yield "## Metrics\n\n" + table(("metric", "unit", "meaning"), *rows)
    rows = [(number, code.meaning, code.outcome, code.cause or "") for number, code in XIDS.items()]
    yield "## Xids\n\n" + table(("Xid", "meaning", "outcome", "cause"), *rows)
    rows = [(row.part, row.meaning, severity(row), row.cause) for row in MESSAGES.values() if row.cause]
    yield "## Other lines of the kernel log\n\n" + table(("part", "meaning", "outcome", "cause"), *rows)


def severity(row):
    words = [row.severity]
    if (least := max(row.warns_from, row.fails_from)) > 1:
        words.append(f"from {least} lines")
    if row.live:
        words.append(f"(live: {row.live})")
    return " ".join(words)


def machines(figures):
    counts = "{}+{}".format(*evidence.machines(figures))
    if evidence.has_pass_mark(figures):
        return "mark" if counts == "0+0" else f"{counts}, mark"
    return counts if figures else "derived"


def limits():
    def cell(margins):
        found = max(margins, key=lambda each: (each.published, each.share), default=None)
        return f"{found.share:.0%}{'' if found.published else ' e'} ({machines(found.figures)})" if found else ""

    def row(sku):
        return f"`{sku.name}`", *(cell(margins(sku, part)) for part in PARTS)

    models = [row(unlisted(model))[:-1] for model in GPU_MODELS.files]
    yield table(("model", *list(PARTS)[:-1]), *models)
    likeness = {"same": "as ours", "near": "close to ours", "other": "different", "faster": "faster than ours"}
    rows = [(name, likeness[method.likeness], method.meaning) for name, method in evidence.METHODS.items()]
    yield "## Methods of the published figures\n\n" + table(("method", "counts as", "meaning"), *rows)


def pages():
    for name, sections in (("reference/checks.md", checks()), ("methods/limits.md", limits())):
        yield DOCS / name, (DOCS / name).read_text().partition(MARK)[0] + MARK + "\n" + "\n".join(sections)
    for kind in KINDS:
        yield DOCS / f"schemas/{kind}.json", json.dumps(json_schema(kind), indent=1) + "\n"


if __name__ == "__main__":
    stale = {path: text for path, text in pages() if not path.exists() or path.read_text() != text}
    if "--check" in sys.argv and stale:
        sys.exit(f"Run scripts/generate_docs.py. Out of date: {', '.join(path.name for path in stale)}")
    for path, text in stale.items():
        path.write_text(text)
