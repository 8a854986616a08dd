"""Tables that people make and open: CSV, Excel and Parquet."""

from pipeline.tables.spreadsheet.read import read_list, read_sheet
from pipeline.tables.spreadsheet.sheet import Sheet
from pipeline.tables.spreadsheet.write import write_sheet

__all__ = ["Sheet", "read_list", "read_sheet", "write_sheet"]
