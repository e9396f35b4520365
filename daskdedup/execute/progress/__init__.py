"""How far a run has come. One `Record` feeds the terminal, logs, `status` and the dashboard.

Units measure themselves (`meter`), and their beats reach the driver (`channel`). There `Progress`
follows the steps, and estimates each stage's `pace`.
"""

from daskdedup.execute.progress.tracker import Progress

__all__ = ["Progress"]
