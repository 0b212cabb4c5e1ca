"""A report's last section: all that it takes to make the report again."""

import platform
import shlex
from dataclasses import replace
from importlib.metadata import version

from popdesign.design.batches.spool import fingerprint
from popdesign.report.findings import Findings
from popdesign.report.page import Code, Part, Section
from popdesign.runtime.tables import Table
from popdesign.study.files import dumps
from popdesign.study.tables.results import FORMAT_VERSION

_LIBRARIES = ("popdesign", "numba", "numpy", "scipy", "pandas", "matplotlib")
_MOST_PRINTED, _MOST_EMBEDDED = 12, 2000  # candidates


def reproduction(findings: Findings) -> Section:
    settings = findings.settings
    chosen = {key: getattr(settings, key) for key in ("criterion", "tolerance", "seed", "effort")}
    chosen |= settings.thresholds._asdict() | {"sensitivity": findings.scenarios_by}
    words = ["popdesign", "report", "study.toml", "--output", "report.html"]
    words += [word for key, value in chosen.items() for word in (f"--{key}", str(value))]
    versions = [f"{name} {version(name)}" for name in _LIBRARIES]
    return Section(
        "How to reproduce this report",
        [
            Table(list(chosen), [[str(value) for value in chosen.values()]]),
            f"Made with {', '.join(versions)} and Python {platform.python_version()}. "
            f"Format version {FORMAT_VERSION}.",
            *_study_file(findings, Code(shlex.join(words))),
        ],
    )


def _study_file(findings: Findings, command: Code) -> list[Part]:
    """The candidates become the study's named designs, so that one file is enough."""
    candidates = findings.candidates

    def text(designs: dict) -> str:
        return dumps(replace(findings.study, designs=designs))

    if len(candidates) > _MOST_EMBEDDED:
        return [
            f"The {len(candidates):,} candidates (fingerprint {fingerprint(candidates)[:16]}) "
            "are too many to include. Save the study as study.toml, and add them to this command.",
            command,
            Code(text({"base": candidates.base, findings.name: findings.design})),
        ]
    whole = text(dict(zip(candidates.names, candidates, strict=True)))
    if len(candidates) <= _MOST_PRINTED:
        return ["Save the study below as study.toml, and run:", command, Code(whole)]
    return [
        "The study is below with the chosen design. This report's HTML file also holds it with "
        "every candidate: save that as study.toml, and run:",
        command,
        Code(text({findings.name: findings.design})),
        Code(whole, f"The study with all {len(candidates):,} candidates"),
    ]
