"""A team's own programs to and from their stored form, in which equal sources are kept once."""

from collections.abc import Iterator, Mapping

from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.files import digest
from tilewatch.programs import TEAM_KINDS, TeamProgram
from tilewatch.store.schema import Records, StoredProgram


def store_program(program: TeamProgram, known: Records, news: Records) -> str:
    """Adds to `news` what `known` lacks. Returns the program's id."""
    names = {name: digest(text) for name, text in program.sources.items()}
    listings = tuple(map(digest, program.listings))
    texts = zip([*names.values(), *listings], [*program.sources.values(), *program.listings], strict=True)
    news.sources |= {name: text for name, text in texts if name not in known.sources}
    if program.id not in known.programs:
        news.programs[program.id] = StoredProgram(
            program.key,
            program.kind,
            program.definition,
            names,
            program.source_digest,
            program.launch_digest,
            program.origin,
            listings,
        )
    return program.id


def restore_program(program_id: str, stored: Records) -> TeamProgram:
    """Raises `KeyError` if the file that held a part of it is lost."""
    entry = stored.programs[program_id]
    sources = {name: stored.sources[text] for name, text in entry.sources.items()}
    listings = tuple(stored.sources[text] for text in entry.listings)
    return TEAM_KINDS[entry.kind](
        entry.definition, sources, entry.source_digest, entry.launch_digest, entry.origin, listings
    )


class StoredPrograms(Mapping[str, TeamProgram]):
    """By key, the program that was stored last, from a commit if any is. It follows `stored`."""

    def __init__(self, stored: Records) -> None:
        self._stored = stored
        self._ids: dict[str, str] = {}
        self._indexed = 0

    def _index(self) -> dict[str, str]:
        if self._indexed != len(self._stored.programs):
            entries = sorted(
                self._stored.programs.items(),
                key=lambda item: not item[1].origin or item[1].origin.commit != WORKING_TREE,
            )
            self._ids = {entry.key: program_id for program_id, entry in entries}
            self._indexed = len(self._stored.programs)
        return self._ids

    def __getitem__(self, key: str) -> TeamProgram:
        return restore_program(self._index()[key], self._stored)

    def __iter__(self) -> Iterator[str]:
        return iter(self._index())

    def __len__(self) -> int:
        return len(self._index())
