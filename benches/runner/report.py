"""The output folder: the table, the chart, and every run's figure behind them."""

import json
from pathlib import Path

from runner.chart import chart
from runner.plan import ROWS
from runner.results import Result, table


class Report:
    def __init__(self, folder: Path, method: str, update: bool) -> None:
        self._folder = folder
        self._method = method
        # Our runs and the peer's, by row and type of queue.
        self._runs: dict[str, dict[str, list[list[float]]]] = {}
        folder.mkdir(parents=True, exist_ok=True)
        if update and (folder / "results.json").exists():
            earlier = json.loads((folder / "results.json").read_bytes())
            if earlier["method"] != method:
                raise RuntimeError(f"--update needs the same method as before: {earlier['method']}")
            self._runs = earlier["runs"]

    def add(self, results: list[Result]) -> None:
        for result in results:
            by_queue = self._runs.setdefault(result.row.name, {})
            by_queue[result.queue_type] = [result.ours, result.theirs]
        files = {
            "results.json": json.dumps({"method": self._method, "runs": self._runs}),
            "results.md": self.text(),
            "chart.svg": chart(self._results()),
        }
        for name, text in files.items():
            (self._folder / name).write_text(text, encoding="utf-8")

    def text(self) -> str:
        return f"{table(self._results())}\n{self._method}\n"

    def _results(self) -> list[Result]:
        return [
            Result(row, queue_type, *runs)
            for row in ROWS
            for queue_type, runs in sorted(self._runs.get(row.name, {}).items())
        ]
