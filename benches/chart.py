"""One bar for each measure, as a share of what its target allows."""

from html import escape

from rig import Row

LABELS, SCALE, LINE, TOP, LONGEST = 300, 200, 20, 40, 1.6


def svg(rows: list[Row]) -> str:
    width, height, target = 760, TOP + LINE * len(rows) + 10, LABELS + SCALE
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text x="{target}" y="22" text-anchor="middle" font-weight="bold">target (shorter is better)</text>',
    ]
    for place, row in enumerate(rows):
        share = row.limit / row.value if row.at_least else row.value / row.limit
        y, length = TOP + LINE * place, min(share, LONGEST) * SCALE
        parts += [
            f'<text x="{LABELS - 8}" y="{y + 11}" text-anchor="end">{escape(row.measure.replace("`", ""))}</text>',
            f'<rect x="{LABELS}" y="{y}" width="{length:.0f}" height="14" fill="{"#3a7ca5" if row.met else "#d1603d"}"/>',
            f'<text x="{LABELS + max(length, SCALE) + 6:.0f}" y="{y + 11}">{row.value:.2f}{row.unit}{"" if row.met else ", missed"}</text>',
        ]
    parts.append(f'<path d="M{target} {TOP - 10}V{height - 6}" stroke="#222" stroke-dasharray="3 3"/></svg>')
    return "\n".join(parts) + "\n"
