import subprocess
import sys

from tests.formats.inputs import write


def test_the_quick_look_imports_no_reader(tmp_path):
    paths = write(tmp_path / "a.txt", "a line of prose"), write(tmp_path / "b/c.png", "").parent
    script = (
        "import sys; from daskdedup.formats.raw import looks_raw\n"
        "print(looks_raw(sys.argv[1:]), {'pyarrow', 'PIL', 'torch'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *paths]) == b"True set()\n"
