from tests.programs.team import KernelLab
from tilewatch.history.transcript import Transcript


def test_a_commit_is_asked_again_for_files_that_an_earlier_release_did_not_read(tmp_path, monkeypatch):
    """That release refused the reply, say for a new kind of argument, before it opened the kernel."""
    monkeypatch.setenv("TILEWATCH_CACHE", str(tmp_path / "cache"))
    lab = KernelLab(tmp_path / "repo")
    lab.adopt_kernel("Use our own kernel")
    lab.set_params("Narrow it", width=1)
    command = ("diff", "HEAD^!", "--target=mali", "--json")
    first = lab(*command).json
    assert [change["fields"] for change in first["changes"]] == [["width"]]

    remembered = [*tmp_path.glob("cache/replies/*/*")]
    assert remembered
    for file in remembered:
        replies, heading = Transcript.load(file)
        replies.save(file, heading | {"files": {}})
    assert lab(*command).json == first

    for damage in (lambda data: data[:-30], lambda _: b'{"replies": "as earlier releases kept them"}'):
        for file in remembered:
            file.write_bytes(damage(file.read_bytes()))
        assert lab(*command).json == first
