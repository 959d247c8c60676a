"""The manual's code is run as it is printed. Blocks marked `console` take hours, and are not."""

import doctest
import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier

import iwae
from tests.helpers import ROOT
from tests.pipeline.project import Project


def follow(page, project):
    """What its commands print."""
    printed = ""
    for kind, file, code in re.findall(r'```(\w+)(?: title="(.+?)")?\n(.*?)```', page.read_text(), re.DOTALL):
        if kind == "python":
            (project.path / file).write_text(code)
        elif kind == "sh":
            printed += project.run("bash", "-ec", code)
    return printed


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"::: iwae\.(\w+)\n", (ROOT / "docs/api.md").read_text())
    assert sorted(listed) == sorted(iwae.__all__)
    assert [name for name in listed if not getattr(iwae, name).__doc__] == []


def docstring_examples():
    found = (test for name in iwae.__all__ for test in doctest.DocTestFinder().find(getattr(iwae, name), name))
    return [pytest.param(test, id=test.name) for test in found if test.examples]


@pytest.mark.parametrize("example", docstring_examples())
def test_the_examples_in_docstrings_run(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example.globs = {"iwae": iwae, "torch": torch}
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.slow
def test_the_table_tutorial(tmp_path):
    (tmp_path / "work").mkdir()
    printed = follow(ROOT / "docs/tutorials/table.md", Project(work := tmp_path / "work"))
    assert float(re.search(r"column's mean: (\S+)", printed)[1]) < 0.8
    assert 80 <= int(re.search(r"Inside the ranges: (\d+)%", printed)[1]) <= 98
    oddest = pd.read_csv(work / "scores.csv").sort_values("score").iloc[-1]
    assert "W042" in oddest.tolist() and "alcohol" in oddest["odd_cells"]
    assert pd.read_csv(work / "new.csv")["cultivar"].tolist() == ["B"] * 100
    assert "The oddest rows" in (work / "wine.html").read_text()


@pytest.mark.slow
def test_the_pictures_tutorial(tmp_path, mnist):
    (tmp_path / "work").mkdir()
    printed = follow(ROOT / "docs/tutorials/pictures.md", Project(work := tmp_path / "work"))
    drawn = np.stack([np.ravel(Image.open(path)) for path in (work / "threes").iterdir()])
    judge = KNeighborsClassifier().fit(mnist.test.values, mnist.test.labels)
    assert len(drawn) == 50 and (judge.predict(drawn) == 3).mean() > 0.6
    assert re.search(r"oddest +3/7.png,", printed) and (work / "threes.png").exists()


@pytest.mark.slow
def test_the_pooled_regression(tmp_path):
    (tmp_path / "work").mkdir()
    printed = follow(ROOT / "docs/how-to/pool.md", Project(tmp_path / "work"))
    rows = [list(map(float, row)) for row in re.findall(r"^(?:bmi|bp|s5) +(\S+) +(\S+) +(\S+)$", printed, re.MULTILINE)]
    assert len(rows) == 3 and all(abs(slope - truth) < margin < 0.7 * truth for slope, margin, truth in rows)
