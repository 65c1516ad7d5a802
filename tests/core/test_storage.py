"""Files that are replaced, and files that are damaged."""

import sys

import numpy as np
import pytest
import torch

from captum_suffnec import Explanation, UnifiedMask

RESULT = UnifiedMask(lambda x: x[:, 1], alpha=np.float32(0.5)).explain(torch.ones(1, 3))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_replaced_file_keeps_its_permissions_and_its_links(tmp_path):
    file, link = tmp_path / "sets.npz", tmp_path / "latest.npz"
    file.touch(0o600)
    link.symlink_to(file)
    RESULT.save(link)
    assert link.is_symlink() and file.stat().st_mode & 0o777 == 0o600
    assert Explanation.load(file).mask.tolist() == [[False, True, False]]


def test_damage_anywhere_is_named_or_harmless(tmp_path):
    file = tmp_path / "sets.npz"
    RESULT.save(file)
    content, refusals = file.read_bytes(), []
    for place in range(0, len(content), 41):
        file.write_bytes(content[:place] + b"\xff" * 4 + content[place + 4 :])
        try:
            assert str(Explanation.load(file)) == str(RESULT)
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 20 and all("sets.npz is damaged" in one for one in refusals)
