"""Compiled code that an earlier version left on disk is not run by a later one."""

from rarecast.models import arrays

FROM_ANOTHER_FILE = 0


def answer():
    return FROM_ANOTHER_FILE


def test_a_kernel_is_compiled_again_when_another_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def compiled(digest, value):
        monkeypatch.setattr(arrays, "kernels_digest", lambda _: digest)
        monkeypatch.setitem(globals(), "FROM_ANOTHER_FILE", value)
        return arrays.kernel()(answer)()

    assert compiled(digest=1, value=10) == 10
    assert compiled(digest=1, value=20) == 10  # so the cache is in use
    assert compiled(digest=2, value=20) == 20
