"""What `#SBATCH` lines ask for, however they spell it, and which exported variables they overrule.

sbatch keeps only the last value of an option, and prefers a variable to the script.
"""

import itertools
import os
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

_GPU_COUNTS = {"gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "tres-per-task"}
#: Options that are refused or wasted in a job with no GPU.
FOR_GPUS = {
    *_GPU_COUNTS,
    *("cpus-per-gpu", "mem-per-gpu", "ntasks-per-gpu"),
    *("gpu-bind", "gpu-freq", "gres-flags", "tres-bind"),
}
#: Options that choose among a queue's nodes, or take a whole one.
FOR_NODES = {"batch", "constraint", "exclusive", "nodefile", "nodelist", "prefer"}
# An option in a script overrules the variables of its rivals as well as its own.
_RIVALS = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"cpus-per-task", "cpus-per-gpu"},
    {"output", "error"},
    {"requeue", "no-requeue"},
)
# The first would hold sbatch until the job ends, and the second would make many jobs of one.
_NEVER = {"wait", "array"}
_LETTERS = dict(
    pair.split("=")
    for pair in (
        *("A=account", "a=array", "C=constraint", "c=cpus-per-task", "e=error", "F=nodefile"),
        *("G=gpus", "i=input", "J=job-name", "k=no-kill", "M=clusters", "m=distribution"),
        *("n=ntasks", "O=overcommit", "o=output", "p=partition", "q=qos", "S=core-spec"),
        *("t=time", "W=wait", "w=nodelist"),
    )
)
# The names whose abbreviations are understood.
_NAMES = {*_LETTERS.values(), "export", "gres", "reservation", "signal"}.union(
    FOR_GPUS, FOR_NODES, *_RIVALS
)
# The variables that are not named after their options.
_VARIABLES = {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_CLUSTERS": "clusters",
    "SLURM_HINT": "hint",
}
_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s#])+"""
_OPTION = re.compile(rf"#.*|(?<!\S)(?:--([\w-]+)=?|-(\w))((?:\s+(?![\s-]))?{_WORD})?")
_GPU = re.compile(r"(?:gres[:/])?gpu(?:[:=]|$)")


class Option(NamedTuple):
    """One option of a directive: its full name, its value, and how it was written."""

    name: str
    value: str
    text: str


def options(lines: Iterable[str]) -> list[Option]:
    """The options of directives, in order."""
    found = []
    for match in _OPTION.finditer("\n".join(lines)):
        long, letter, value = match.groups("")
        if long or letter:
            name = _in_full(long) if long else _LETTERS.get(letter, letter)
            found.append(Option(name, re.sub("[\"']", "", value).strip(), match[0]))
    return found


def _values(lines: Iterable[str]) -> dict[str, str]:
    return {option.name: option.value for option in options(lines)}


def _in_full(name: str) -> str:
    longer = [full for full in _NAMES if full.startswith(name)]
    return longer[0] if len(longer) == 1 else name


def header(script: Sequence[str]) -> tuple[list[str], list[str]]:
    """The directives that sbatch would read in these lines of a script, and the other lines."""
    lines = [line for text in script for line in text.split("\n")]
    top = list(itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), lines))
    return (
        [line.removeprefix("#SBATCH").strip() for line in top if line.startswith("#SBATCH")],
        [line for line in top if not line.startswith("#SBATCH")] + lines[len(top) :],
    )


def without(lines: Iterable[str], names: Collection[str]) -> list[str]:
    """The directives less some options. A line that has none of those stays as it is."""
    kept = []
    for line in lines:
        held = options([line])
        if not any(option.name in names for option in held):
            kept.append(line)
        elif rest := [option.text for option in held if option.name not in names]:
            kept.append(" ".join(rest))
    return kept


def with_one_gres(lines: list[str]) -> list[str]:
    """The directives with every `--gres` in one. Of two requests for a resource, the last wins."""
    given = [option.value for option in options(lines) if option.name == "gres"]
    if len(given) < 2:
        return lines
    wanted: list[str] = []
    for value in given:
        entries = [entry for entry in value.split(",") if entry.lower() != "none"]
        named = set(map(_resource, entries))
        wanted = [entry for entry in wanted if _resource(entry) not in named] + entries
    return [f"--gres={','.join(wanted) or 'none'}", *without(lines, {"gres"})]


def _resource(entry: str) -> str:
    return re.sub("^gres[:/]", "", entry).partition(":")[0]


def gpus_asked(lines: Iterable[str]) -> int:
    """How many GPUs the directives give a job of one task."""
    counts = []
    for name, value in _values(lines).items():
        entries = value.split(",")
        if name in ("gres", "tres-per-task"):
            counts.append(sum(_count(entry) for entry in entries if _GPU.match(entry)))
        elif name in _GPU_COUNTS:
            counts.append(sum(map(_count, entries)))
    return max(counts, default=0)


def _count(entry: str) -> int:
    last = re.split("[:=]", entry)[-1]
    return int(last) if last.isdecimal() else 1


def _exported() -> dict[str, Option]:
    found = {}
    for variable, value in os.environ.items():
        if variable.startswith("SBATCH_") or variable in _VARIABLES:
            usual = variable.removeprefix("SBATCH_").lower().replace("_", "-")
            name = _VARIABLES.get(variable, usual)
            found[variable] = Option(name, value, f"--{name}={value}")
    return found


def overruled(lines: Sequence[str], barred: Collection[str] = ()) -> list[str]:
    """The exported variables that sbatch must not see with a script that has these directives.

    They are those that contradict it, ask for GPUs, or set an option in `barred`.
    """
    values = _values(lines)
    names = _NEVER.union(values, barred, *(rivals for rivals in _RIVALS if rivals & {*values}))
    if not gpus_asked(lines):
        names |= FOR_GPUS
    return sorted(
        variable
        for variable, option in _exported().items()
        if option.value != values.get(option.name)
        and (option.name in names or gpus_asked([option.text]))
    )


def clusters(lines: Sequence[str]) -> list[str]:
    """The clusters that such a script may go to, if they are named."""
    given = [o.value for o in (*_exported().values(), *options(lines)) if o.name == "clusters"]
    return [name for name in given[-1].split(",") if name != "all"] if given else []
