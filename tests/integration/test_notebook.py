"""Runs the example notebook under a real Jupyter kernel, whose event loop is running."""

import ast
import csv
import json
from collections import Counter

import pytest
from helpers import EXAMPLES, run_minimr

EXPORT_CELL = """
cluster.fs.get("logs")
cluster.fs.get("users.csv")
stored = pd.read_parquet("minimr://hourly.parquet")
{hour.isoformat(): visits for hour, visits in stored.itertuples(index=False)}, by_country
"""
PROGRESS_CELL = """
import contextlib, time
blocked = cluster.submit({"input": {"range": 1}, "mapper": lambda n: [(n, time.sleep(300))]})
with contextlib.suppress(TimeoutError):
    blocked.wait(timeout=0)
"""


def test_notebook_is_stored_without_outputs():
    cells = json.loads((EXAMPLES / "notebook" / "visits.ipynb").read_text("utf-8"))["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_notebook_computes_and_displays_its_results(tmp_path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    displayed_html = []

    class RecordingClient(NotebookClient):
        def process_message(self, message, cell, cell_index):
            if message["msg_type"] == "display_data" and cell.source == PROGRESS_CELL:
                displayed_html.append(message["content"]["data"]["text/html"])
            return super().process_message(message, cell, cell_index)

    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "MPLCONFIGDIR"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    assert "A Jupyter notebook" in run_minimr("example").out
    directory = tmp_path / "notebook"
    assert "jupyter lab" in run_minimr("example", "notebook", directory).out
    notebook = nbformat.read(directory / "visits.ipynb", as_version=4)
    export_cell, progress_cell = map(nbformat.v4.new_code_cell, (EXPORT_CELL, PROGRESS_CELL))
    notebook.cells[-1:-1] = [export_cell, progress_cell]  # The last cell closes the cluster.
    RecordingClient(notebook, timeout=120, resources={"metadata": {"path": directory}}).execute()

    records = [
        line.split() for log in directory.glob("logs/*") for line in log.read_text().splitlines()
    ]
    visits = [record for record in records if len(record) == 3]
    assert (len(records), len(visits)) == (15_000, 14_985)
    countries = dict(csv.reader((directory / "users.csv").read_text().splitlines()))
    assert ast.literal_eval(export_cell.outputs[0].data["text/plain"]) == (
        Counter(f"{timestamp[:13]}:00:00" for timestamp, _, _ in visits),
        Counter(countries[user_id] for _, user_id, _ in visits),
    )

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    bundles = [output.get("data", {}) for output in outputs]
    (summary,) = (b["text/html"] for b in bundles if b.get("text/plain", "").startswith("<Job "))
    assert "visits by hour" in summary and "succeeded in" in summary and "<svg" in summary
    assert sum("image/png" in bundle for bundle in bundles) == 1
    printed = "".join(output.get("text", "") for output in outputs)
    assert printed.lower().count("skipped 15 ") == 2, printed  # Once for each job.
    assert "ipywidgets" not in printed
    assert "progressbar" in displayed_html[0] and "0/1 done" in displayed_html[0]
    assert [o.data["text/html"] for o in progress_cell.outputs if "data" in o] == [""]
