"""The manual's walks, command for command.

A walk's `sh` blocks run in one shell, in order. Each line of a `text` block must appear in the
output of the block before it, with … for what varies.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from servers import HERE, binary

BLOCK = re.compile(r"^```(sh|text)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# The walks use the usual ports, and end no process if they fail.
ISOLATED = "unshare --map-root-user --net --pid --fork --kill-child --mount-proc"


@pytest.mark.parametrize(
    ("page", "heading"),
    [("first-steps.md", "# First steps"), ("security.md", "## A locked-down cluster of three")],
)
def test_walk(page, heading, tmp_path):
    text = (HERE.parent.parent / "docs" / page).read_text().partition(f"{heading}\n")[2]
    level = heading.split()[0]
    script, expected = "ip link set lo up\n", []
    for kind, body in BLOCK.findall(text.split(f"\n\n{level} ")[0]):
        if kind == "sh":
            script += f"echo @block\n{body}"
        else:
            expected.append((script.count("@block"), body))
    assert len(expected) >= 3

    # The programs are built already, so cargo has nothing to do.
    programs = Path(binary("rkcli")).parent
    (tmp_path / "target").mkdir()
    (tmp_path / "target/release").symlink_to(programs)
    with (tmp_path / "output").open("w") as output:
        done = subprocess.run(
            [*ISOLATED.split(), "bash", "-ec", f"cargo() {{ :; }}\n{script}"],
            cwd=tmp_path,
            env={"PATH": f"{programs}:{os.environ['PATH']}:/usr/sbin"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            timeout=180,
        )
    printed = (tmp_path / "output").read_text()
    assert done.returncode == 0, printed
    for block, lines in expected:
        output = re.sub(" +", " ", printed.split("@block\n")[block])
        for line in lines.splitlines():
            pattern = ".*".join(re.escape(part) for part in " ".join(line.split()).split("…"))
            assert re.search(pattern, output), f"no {line!r} in:\n{output}"
