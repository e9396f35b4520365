import pytest

from daskdedup.errors import warn


def test_a_warning_is_a_line_or_a_python_warning_from_its_caller(capsys):
    with pytest.warns(UserWarning, match="quiet") as caught:
        warn("quiet", UserWarning)
    assert [warning.filename for warning in caught] == [__file__]
    warn("shown", line=True)
    assert capsys.readouterr() == ("", "warning: shown\n")
