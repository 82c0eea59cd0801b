"""Runs the Python examples of the documentation."""

import importlib.util
import re
import shutil

import pytest

import tensorbits
from support import MODEL, ROOT

PAGES = [*ROOT.glob("README.md"), ROOT / "crates/python/README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start(1))
            # The blank lines make a traceback point into the page.
            yield pytest.param(page, "\n" * line + block[1], id=f"{page.relative_to(ROOT)}:{line}")


@pytest.mark.parametrize(("page", "code"), list(examples()))
def test_example(page, code, tmp_path, monkeypatch):
    for peer in ("torch", "torchao", "transformers"):
        imported = re.search(rf"^(import|from) {peer}\b", code, re.MULTILINE)
        if imported and not importlib.util.find_spec(peer):
            pytest.skip(f"needs {peer}")
    # Examples may read the sample model by its path in the repository, and write anywhere.
    shutil.copytree(MODEL, tmp_path / MODEL.relative_to(ROOT))
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page, "exec"), {"__name__": "__main__"})


def test_the_manual_covers_every_name():
    manual = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    for name in set(tensorbits.__all__) - {"__version__"}:
        assert re.search(rf"`{name}\b", manual), name
        assert getattr(tensorbits, name).__doc__, name
