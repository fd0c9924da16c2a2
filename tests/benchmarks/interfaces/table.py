"""The results, and their Markdown as docs/performance.md has it."""

from dataclasses import dataclass, field

COLUMNS = ["`jrun bench`", "Command", "Folder", "Stream", "HTTP", "Python", "C", "ROS 2"]
NOT_OFFERED = "n/a"


@dataclass
class Row:
    """A feature at one size. Times are in milliseconds, and include the network's."""

    feature: str
    size: str
    network_ms: float | None = None
    frame_ms: dict[str, float] = field(default_factory=dict)
    # The steps of a frame in `jrun bench`, which show where a gap lies.
    steps: dict[str, float] = field(default_factory=dict)
    not_offered: list[str] = field(default_factory=list)
    # For each empty cell, the tool that it lacked or its failure.
    lacking: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def cell(self, column: str) -> str:
        if column in self.not_offered:
            return NOT_OFFERED
        if self.network_ms is None or column not in self.frame_ms:
            return ""
        return figure(self.frame_ms[column] - self.network_ms)


def figure(ms: float) -> str:
    """Two digits, or all those before the point."""
    decimals = 0 if abs(ms) >= 10 else 1 if abs(ms) >= 1 else 2
    return f"{ms:,.{decimals}f}"


def markdown(rows: list[Row]) -> str:
    """One table for each size."""
    tables = []
    for size in dict.fromkeys(row.size for row in rows):
        lines = [f"| {size} | The network | {' | '.join(COLUMNS)} |", "|---" * (2 + len(COLUMNS)) + "|"]
        for row in (row for row in rows if row.size == size):
            network = "" if row.network_ms is None else figure(row.network_ms)
            lines.append(f"| {' | '.join([row.feature, network, *map(row.cell, COLUMNS)])} |")
        tables.append("\n".join(lines))
    return "\n\n".join(tables)


def remarks(rows: list[Row]) -> list[str]:
    """Names each empty cell, with its cause."""
    lacking: dict[tuple[str, str], dict[str, None]] = {}
    lines = []
    for row in rows:
        for column, tool in row.lacking.items():
            lacking.setdefault((column, tool), {})[row.feature] = None
        lines += [
            f"{column} failed for {row.feature}, {row.size}: {why}" for column, why in row.failures.items()
        ]
    return [
        f"{column} lacked {tool} for: {', '.join(own)}" for (column, tool), own in lacking.items()
    ] + lines
