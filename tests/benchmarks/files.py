"""What spreadsheets and outputs cost."""

import csv

from xlsxwriter import Workbook

from tests.benchmarks import tables
from tests.benchmarks.app.file_jobs import COLUMNS, Transfer, make_row
from tests.benchmarks.lab import interleave
from tests.benchmarks.loops import RSS_UNIT
from tests.benchmarks.report import SAME, figure, ratio


def reading(lab):
    """A file through a form of four fields in a worker, from the first pass to the last row."""
    rows = _rows(lab, 50_000)
    small, large = (_csv_file(lab, count) for count in (rows // 10, rows))
    runs = _runs(lab, [("csv_and_form", rows, large), ("spreadsheet", rows, large)])
    (bare, own), (few,) = runs, _runs(lab, [("spreadsheet", rows // 10, small)])
    yield figure(f"`csv` and the form, {rows:,} rows", bare["seconds"])
    yield ratio("`Spreadsheet`", own["seconds"], bare["seconds"], at_most=1.5)
    yield ratio("Memory, against a tenth of the rows", own["peak"], few["peak"], "MB", at_most=SAME)


def writing(lab):
    """Rows of four values in a worker, from the first row to the finished file."""
    rows, path = _rows(lab, 500_000), str(lab.directory / "out.csv")
    for loop in ("iterate", "batches"):
        bare, own = _runs(lab, [(f"{loop}_to_{to}", rows, path) for to in ("csv", "output")])
        yield figure(f"`{loop}` and `csv.writer`, {rows:,} rows", bare["seconds"])
        yield ratio(f"`{loop}` and `step.output`", own["seconds"], bare["seconds"], at_most=2)
    (half,) = _runs(lab, [("batches_to_output", rows // 2, path)])
    yield ratio("Memory, against half the rows", own["peak"], half["peak"], "MB", at_most=SAME)


def workbooks(lab):
    """An .xlsx file of four columns in a worker: read through the form, and written."""
    rows, path = _rows(lab, 100_000), lab.directory / "rows.xlsx"
    with Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, COLUMNS)
        for number in range(rows):
            sheet.write_row(number + 1, 0, make_row(number))
    work = {"Reading": ("spreadsheet", str(path)), "Writing": ("batches_to_output", "out.xlsx")}
    for title, (method, name) in work.items():
        (run,) = _runs(lab, [(method, rows, name)], rounds=1)
        yield figure(f"{title} {rows:,} rows", run["seconds"])
        yield figure("Its peak memory", run["peak"], "MB")


def _rows(lab, usual):
    lab.workers.start()
    return lab.size(usual, usual // 20, full=1_000_000)


def _csv_file(lab, count):
    path = lab.directory / f"{count}.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerow(COLUMNS)
        csv.writer(file).writerows(map(make_row, range(count)))
    return str(path)


def _runs(lab, calls, rounds=2):
    """Return the seconds and megabytes of each call of `Transfer`, a figure for each round."""
    states = interleave(
        lab.size(rounds, 1, full=1),
        calls,
        lambda call: tables.finish(Transfer.enqueue(*call)).state,
    )
    return [
        {
            "seconds": [state["seconds"] for state in states[call]],
            "peak": [state["peak"] * RSS_UNIT for state in states[call]],
        }
        for call in calls
    ]
