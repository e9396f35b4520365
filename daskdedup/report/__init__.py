"""One self-contained HTML page that shows what a run removed."""

from daskdedup.report.page import write_report

__all__ = ["write_report"]
