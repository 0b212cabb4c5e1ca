"""Numbers in the text of options."""

from collections.abc import Iterator

from popdesign.runtime.errors import StudyError


def numbers(text: str, option: str) -> list[float]:
    try:
        return [float(item) for item in text.split(",") if item.strip()]
    except ValueError:
        raise StudyError(
            f"{option} is '{text}'. Give numbers between commas, as in 0.5,1,2."
        ) from None


def optional_numbers(text: str | None, option: str) -> list[float] | None:
    return None if text is None else numbers(text, option)


def _named(items: list[str] | None, option: str) -> Iterator[tuple[str, list[float]]]:
    for name, _, text in (item.partition("=") for item in items or ()):
        yield name.strip(), numbers(text, f"{option} {name}")


def assignments(items: list[str] | None, option: str, example: str = "CL=0.15") -> dict[str, float]:
    """The values of a repeated NAME=VALUE."""
    found = {}
    for name, values in _named(items, option):
        if len(values) != 1:
            raise StudyError(f"{option} {name} needs one value. Write it as in {example}.")
        found[name] = values[0]
    return found


def rses(items: list[str] | None, option: str) -> dict[str, float]:
    """The same, in percent."""
    return assignments([item.removesuffix("%") for item in items or ()], option, "CL=30")


def by_name(items: list[str]) -> dict[str, list[float]]:
    """The lists of a repeated --values."""
    found: dict[str, list[float]] = {}
    for name, values in _named(items, "--values"):
        if not values:
            raise StudyError(f"--values {name} lists no value. Write it as in CL=0.1,0.2.")
        found.setdefault(name, []).extend(values)
    return found
