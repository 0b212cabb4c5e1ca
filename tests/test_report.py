"""The report, its plots, and the profiles behind them."""

import html
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest
from matplotlib.figure import Figure

import popdesign
from popdesign.report.page import Section

STUDY = popdesign.load(Path(__file__).parents[1] / "designs" / "warfarin.toml")
NAME = "<b>=1+1 $x_$"
Z = NormalDist().inv_cdf(0.95)
WITHOUT_TIME = popdesign.Study(
    title="<script>alert(1)</script>",
    model="y = base + slope * dose\nresponds = expit(y - 2)",
    parameters={"base": {"value": 0, "sd": 1, "distribution": "normal"}, "slope": 2},
    observations={"y": {"additive_sd": 1}, "responds": {"distribution": "bernoulli"}},
    fixed=["additive_sd(y)"],
    derived={"twice": "2 * slope"},
    designs={
        NAME: [
            {"name": NAME, "subjects": 20, "covariates": {"dose": 0}},
            {"subjects": 20, "covariates": {"dose": 2}},
        ]
    },
)


def text_of(path):
    page = re.sub(r"<style.*?</style>", "", path.read_text(encoding="utf-8"), flags=re.S)
    return html.unescape(re.sub(r"\s*(<[^>]+>\s*)+", " ", page))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    study = replace(STUDY, designs={NAME: STUDY.designs["rich"], "four": STUDY.designs["four"]})
    return path, popdesign.write_report(study, path, tolerance=0.01)


def test_the_verdict_comes_first_and_says_what_the_reference_does(written):
    text = text_of(written[0])
    verdict = text[text.index("Which design?") : text.index("sampling times")]
    assert f"“{NAME}” (32 subjects sampled at 0.5, 1, 2, 6" in verdict
    assert "to 14% for typical values (largest: ka)" in verdict
    assert re.search(r"\(fo\) makes the standard error of ka (2\.9|3\.0) times too small", verdict)
    assert "(fo-block) gives about the right standard errors" in verdict
    assert "best, or tied for best, in all 18 scenarios" in verdict


def test_the_page_needs_no_other_file(written):
    page = written[0].read_text(encoding="utf-8")
    assert page.count("<svg") == 6 and "<b>" not in page and "<script" not in page
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:href|src)="(.*?)"', page)
    )
    assert "//" not in page


def test_the_report_holds_what_remakes_it(written, tmp_path):
    page = written[0].read_text(encoding="utf-8")
    command, study = map(html.unescape, re.findall(r"<pre>(.*?)</pre>", page, re.S))
    (tmp_path / "study.toml").write_text(study, encoding="utf-8")
    words = [sys.executable, "-m", *shlex.split(command), "--json"]
    run = subprocess.run(words, cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(run.stdout)["design"] == NAME
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == page


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_lays_it_out(written, tmp_path):
    probe = """<iframe src="report.html" width="800" height="600" onload="
        const page = this.contentDocument, all = (s) => [...page.querySelectorAll(s)];
        document.body.textContent = JSON.stringify({
          headings: all('h2').map((h) => h.textContent),
          heights: all('svg').map((s) => s.getBoundingClientRect().height),
          overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
          fetched: this.contentWindow.performance.getEntriesByType('resource').length,
          bold: all('b').length })"></iframe>"""
    (tmp_path / "probe.html").write_text(probe)
    shutil.copy(written[0], tmp_path)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(re.search(r"<body>(.*)</body>", dom, re.S)[1])
    assert seen["headings"][0] == "Verdict" and len(seen["headings"]) == 7
    assert len(seen["heights"]) == 6 and min(seen["heights"]) > 200
    assert (seen["overflow"], seen["fetched"], seen["bold"]) == (0, 0, 0)


def test_one_design_without_time_or_first_order(tmp_path):
    path, more = tmp_path / "report.html", lambda findings: Section("Signed", [findings.name])
    findings = popdesign.write_report(WITHOUT_TIME, path, tolerance=0.05, extra=[more])
    text = text_of(path)
    assert "about one design" in text and "It is not defined here" in text
    assert "Ranking" not in text and " late" not in text and f"Signed {NAME}" in text
    assert f"twice 4 {2 * findings.comparison.exact.se['slope']:.4g}" in text
    assert f">{html.escape(NAME)}</text>" in path.read_text(encoding="utf-8")
    assert "<script>" not in path.read_text(encoding="utf-8")


def test_singular_designs_are_a_finding(tmp_path):
    placebo = WITHOUT_TIME.design().arms[0]
    study = replace(WITHOUT_TIME, designs={"a": [placebo], "b": [replace(placebo, subjects=9)]})
    popdesign.write_report(study, tmp_path / "report.html", tolerance=0.05)
    text = text_of(tmp_path / "report.html")
    assert "None of the 2 candidates" in text and "The design cannot estimate slope." in text


def test_scenarios_by_first_order_are_labelled_so(tmp_path):
    popdesign.write_report(STUDY, tmp_path / "report.html", design="rich", sensitivity="fo-block")
    assert "This answer is by the approximation fo-block" in text_of(tmp_path / "report.html")


def test_profile_bands_are_the_quantiles_of_the_model():
    study = popdesign.loads("""
    model = "conc = 100 / V * exp(-0.1 * t)\\nhazard = 0.2 / V"
    parameters.V = { value = 10, sd = 0.4 }
    observations.conc = { distribution = "lognormal", additive_sd = 0.3 }
    observations.hazard = { distribution = "time_to_event" }
    designs.only = [{ subjects = 10, times = [1, 20] }]
    """)
    table = popdesign.profiles(study)
    conc, event = (table[table["observation"] == name] for name in ("conc", "hazard"))
    median = 10 * np.exp(-0.1 * conc["time"].to_numpy())
    assert conc["time"][conc["sampled"]].tolist() == [1, 20]
    assert conc["median"].to_numpy() == pytest.approx(median, rel=0.005)
    assert conc["high"].to_numpy() == pytest.approx(median * np.exp(0.4 * Z), rel=0.01)
    assert conc["observed_low"].to_numpy() == pytest.approx(median * np.exp(-0.5 * Z), rel=0.02)
    survival = np.exp(-0.02 * np.exp(0.4 * Z) * event["time"].to_numpy())
    assert event["low"].to_numpy() == pytest.approx(survival, rel=0.01)


def test_each_plot_draws_its_figures_on_the_axes_that_it_is_given(written):
    findings = written[1]
    comparison, result = findings.comparison, findings.sensitivity

    def drawn(plot, subject):
        ax = Figure().subplots()
        assert plot(subject, ax=ax) is ax
        return ax

    assert drawn(popdesign.plot_rse, comparison).lines[0].get_xdata() == pytest.approx(
        comparison.exact.rse.to_numpy()
    )
    values = [quantity.value for quantity in STUDY.quantities]
    eigenvalues, axes = np.linalg.eigh(comparison.exact.array * np.outer(values, values))
    spectrum = drawn(popdesign.plot_spectrum, comparison).lines[0].get_ydata()
    assert spectrum == pytest.approx(eigenvalues)
    loadings = drawn(popdesign.plot_loadings, comparison).collections[0].get_array()
    assert np.abs(loadings.data) == pytest.approx(np.abs(axes[:, :3]), abs=1e-6)
    assert drawn(popdesign.plot_ranks, findings.ranking).lines[1].get_ydata().tolist() == [1, 2]
    assert len(drawn(popdesign.plot_sensitivity, result).patches) == 19
    levels = drawn(popdesign.plot_first_order, result).lines[0].get_xdata()
    assert levels.tolist() == [0.25, 0.5, 1, 1.5, 2]
    times = drawn(popdesign.plot_profiles, STUDY).lines[0].get_xdata()
    assert tuple(times) == STUDY.design().arms[0].times
