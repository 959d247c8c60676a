import json
import sys

import pytest

from iwae.cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `iwae ...` in an empty folder. Returns the JSON or text printed or, with `fails`, the error message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, fails=False):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["iwae", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert bool(stopped.value.code) == fails, (stopped.value.code, printed.err)
        if fails:
            return f"{stopped.value.code}\n{printed.err}"
        return json.loads(printed.out) if "--json" in arguments else printed.out

    return run
