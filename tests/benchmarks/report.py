"""Lines of results, each beside its target, as a Markdown table that reads well in a terminal."""

from statistics import median
from typing import NamedTuple


class Line(NamedTuple):
    measure: str
    figure: str
    ratio: str = ""
    target: str = ""
    verdict: str = ""


HEADER = Line("Measure", "Median (range)", "Ratio (range)", "Target", "Verdict")
# What a target means by "flat", "as fast" or "in line with the work".
SAME = 1.2


def figure(measure, samples, unit="s", *, at_most=None, at_least=None):
    """Report samples as they are. Every one of them must keep to the target."""
    worst = max(samples) if at_least is None else min(samples)
    return Line(measure, _spread(samples, unit), "", *_judge(worst, unit, at_most, at_least))


def ratio(measure, samples, baseline, unit="s", *, at_most=None, at_least=None):
    """Report samples against the baseline of the same round: with `at_least`, as a speed-up."""
    pairs = zip(samples, baseline, strict=True)
    ratios = [own / base if at_least is None else base / own for own, base in pairs]
    judged = _judge(median(ratios), "x", at_most, at_least)
    return Line(measure, _spread(samples, unit), _spread(ratios, "x"), *judged)


def markdown(results):
    """Return the `Line`s among the results as a table, and the text among them below it."""
    results = list(results)
    lines = [HEADER, *(result for result in results if isinstance(result, Line))]
    texts = [result for result in results if isinstance(result, str)]
    return "\n\n".join([_table(lines), *texts]).strip()


def grid(seconds):
    """Return a table of times, from a dict of rows that are dicts by column."""
    titles = next(iter(seconds.values()))
    rows = [
        [name, *(_amount(row[title], "s") for title in titles)] for name, row in seconds.items()
    ]
    return _table([["Work", *titles], *rows])


def _table(rows):
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = []
    for title, *cells in columns:
        width = max(map(len, [title, *cells]))
        padded.append([cell.ljust(width) for cell in [title, "-" * width, *cells]])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*padded, strict=True))


def _judge(value, unit, at_most, at_least):
    if at_most is not None:
        return f"≤ {_amount(at_most, unit)}", "met" if value <= at_most else "**missed**"
    if at_least is not None:
        return f"≥ {_amount(at_least, unit)}", "met" if value >= at_least else "**missed**"
    return "", ""


def _spread(samples, unit):
    low, middle, high = (_amount(pick(samples), unit) for pick in (min, median, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def _amount(value, unit):
    if unit == "s" and value:
        for smaller in ("ms", "µs", "ns"):
            if abs(value) < 1:
                value, unit = value * 1000, smaller
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number}{unit}" if unit in ("x", "%", "") else f"{number} {unit}"
