"""A bar chart of each language's rate through ackgate, beside its native clients'."""

import statistics
from html import escape

from runner.results import Result

LANGUAGES = ("rust", "python", "typescript", "go", "java")

LABELS, PANEL, LONGEST_BAR = 190, 290, 220
TOP, LINE, GAP = 72, 20, 10
OURS, THEIRS, INK = "#0b6bcb", "#a5adb8", "#1f2328"

# For one language: the rates of each bar, by its label and whether it is ackgate's.
Bars = dict[tuple[str, bool], dict[str, list[float]]]


def _bars(results: list[Result], language: str) -> Bars:
    bars: Bars = {}
    chosen = [result for result in results if result.row.group == language]
    for result in chosen:
        bars.setdefault((result.row.work, True), {})[result.queue_type] = result.ours
    for result in chosen:
        bars.setdefault((result.against, False), {})[result.queue_type] = result.theirs
    return bars


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def _bar(x: int, y: int, rates: list[float], scale: float, ours: bool) -> list[str]:
    median, low, high = statistics.median(rates), min(rates) * scale, max(rates) * scale
    return [
        f'<path d="M{x} {y - 4}h{median * scale:.1f}" stroke-width="15"'
        f' stroke="{OURS if ours else THEIRS}"/>',
        f'<path d="M{x + low:.1f} {y - 4}H{x + high:.1f}" stroke="{INK}"/>',
        _text(x + high + 6, y, f"{median:.1f}"),
    ]


def chart(results: list[Result]) -> str:
    groups = [bars for language in LANGUAGES if (bars := _bars(results, language))]
    every_bar = [bar for bars in groups for bar in bars.values()]
    fastest = max((max(rates) for bar in every_bar for rates in bar.values()), default=1)
    queue_types = sorted({name for bar in every_bar for name in bar})
    panels = {name: LABELS + index * PANEL for index, name in enumerate(queue_types)}

    bold = 'font-weight="600"'
    title = "Thousands of messages a second: median, and least to most"
    parts = [_text(12, 22, title, f'{bold} font-size="15"')]
    parts += [_text(x, TOP - LINE, f"{name.title()} queue", bold) for name, x in panels.items()]
    y = TOP
    for bars in groups:
        for (label, ours), rates in bars.items():
            parts.append(_text(LABELS - 10, y, label, f'text-anchor="end" {bold if ours else ""}'))
            for name, runs in rates.items():
                parts += _bar(panels[name], y, runs, LONGEST_BAR / fastest, ours)
            y += LINE
        y += GAP
    parts.append(_text(12, y, "Blue is through ackgate. Its libraries de-duplicate in Redis."))

    size = f'width="{LABELS + PANEL * len(panels)}" height="{y + 12}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" fill="{INK}"'
            ' font-family="system-ui, sans-serif" font-size="13">',
            f"<title>{title}</title>",
            f'<rect {size} fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
