"""Reads a report's page as a reader sees it."""

import html
import re


def table_rows(page, name):
    """The cells of a table, without its header."""
    table = re.search(rf'<table id="{re.escape(name)}">.*?<tbody>(.*?)</tbody>', page.read_text(), re.S)[1]
    return [
        [
            html.unescape(re.sub(r"<[^>]+>", "", cell))
            for cell in re.findall(r"<td[^>]*>(.*?)</td>", row, re.S)
        ]
        for row in table.split("</tr>")[:-1]
    ]
