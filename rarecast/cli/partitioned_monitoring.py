"""`detect`, and `score` with the fit of a hidden Markov model, on input in pieces."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from rarecast.cli import monitoring
from rarecast.cli.arguments import Detect, Score
from rarecast.cli.folder import Folder
from rarecast.cli.inputs import as_saved, listed, reading_settings
from rarecast.cli.monitoring import Acted, Policy
from rarecast.cli.outcome import ROWS_SHOWN, Outcome, diagnose
from rarecast.cli.partitioned import open_pieces, output_name, parts_for
from rarecast.decisions.actions.partitioned import PartitionedDecisions, added
from rarecast.inference.hmm.filtering.checkpoint import Checkpoint
from rarecast.inference.hmm.filtering.partitioned_belief import PartitionedBelief
from rarecast.inference.hmm.filtering.partitioned_checkpoint import Saved
from rarecast.inference.progress import log
from rarecast.io.columns import Reading, convert
from rarecast.io.options import Options, Role
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.data.partitioned import PartitionedSequences
from rarecast.models.hmm.data.sequences import COUNT
from rarecast.models.partitions import Origins
from rarecast.scale.regrouping import regrouped

if TYPE_CHECKING:
    from rarecast.inference.hmm.fit import HMMFit

BELIEF_BYTES = 100_000_000
"""How large a partition's checkpoint may be. Filtering holds a few copies of it."""
_USUAL_ENTITY_BYTES = 8_000  # 20 draws of 25 levels and 2 states

type _Raw = tuple[pa.Table, pd.Index]


def detect(request: Detect) -> Outcome:
    """Fit a model to all the rows, and decide on each of them."""
    policy = _policy(request, {})
    folder = _folder(request, [request.file], "fit.nc", "report.html")
    columns, roles, optional = monitoring.to_detect(request, policy)
    with folder.writing() as staging:
        rows = _Rows(request, columns, roles, optional, {}, staging, _USUAL_ENTITY_BYTES)
        reading = rows.settle()
        sequences = rows.sequences(listed([request.states]))
        fit = monitoring.fitted(request, sequences, policy, reading_settings(reading))
        return _conclude(fit, fit.filter(sequences), policy, folder, staging, diagnose(fit))


def score(request: Score, fit: "HMMFit") -> Outcome:
    """Decide on new rows, from where a checkpoint left off if there is one."""
    policy, spec = _policy(request, fit.settings), fit.spec
    folder = _folder(request, [request.file, request.fit])
    roles, optional = monitoring.to_score(fit, policy)
    earlier = None if request.resume is None else Saved.of(request.resume)
    entity_bytes = 8 * fit.belief_draws * spec.level_points * len(spec.states)
    with folder.writing() as staging:
        rows = _Rows(
            request, fit.columns, roles, optional, fit.settings, staging, entity_bytes, earlier
        )
        sequences = rows.sequences(fit.states)
        belief = PartitionedBelief.of(fit, sequences, earlier, None, None, rows.saved)
        return _conclude(fit, belief, policy, folder, staging, None)


def _policy(request: Detect | Score, saved: dict[str, Any]) -> Policy:
    if request.truth is not None:
        raise InputError(
            "--truth ranks all the rows at once, so it needs a single file and no --scheduler. "
            "Leave it out, or evaluate on some of the entities."
        )
    return Policy.of(request, saved)


def _folder(request: Detect | Score, inputs: list[Path], *others: str) -> Folder:
    names = [output_name(request, "decisions"), *others, "summary.json", "checkpoint.nc/"]
    return Folder(request.out, names, inputs)


class _Rows:
    """A command's input, regrouped by entity. Only then are its columns typed."""

    def __init__(
        self,
        request: Detect | Score,
        columns: Columns,
        roles: Mapping[str, Role],
        optional: Iterable[str],
        settings: Mapping[str, Any],
        staging: Path,
        entity_bytes: int,
        earlier: Saved | None = None,
    ) -> None:
        roles, options = as_saved(roles, request, settings)
        how = {"optional": set(optional), "totals": options.totals, "others": "drop"}
        source, pieces = open_pieces(request, roles, **how)
        empty = convert(source.no_rows(), roles, options).frame  # refuses a column of lists
        if columns.known_state not in empty:
            columns = replace(columns, known_state=None, known_at=None)
        if not columns.value:
            columns = replace(columns, value=(COUNT,), aggregate="count")
        self._typist = _Typist(columns, roles, options, source.origins)

        log.info("Bringing each entity's rows together")
        (scratch := staging.absolute() / "regrouped").mkdir()
        least = 1 if earlier is None else -(-earlier.size // BELIEF_BYTES)
        most_entities = max(BELIEF_BYTES // entity_bytes, 1)
        self._raw, self._slots = regrouped(
            source, pieces, columns.entity, scratch, most_entities, least
        )
        self.saved = (earlier or Saved([])).divided(type(pieces), self._slots)

    def settle(self) -> Reading:
        """Decide on one partition which columns are numbers, so that all the others agree."""
        for count in range(1, len(self._raw) + 1):
            if readings := [one for one in self._raw.first(count).map(self._typist.head) if one]:
                roles, options = readings[0].roles, readings[0].options
                self._typist = replace(self._typist, roles=roles, options=options)
                return readings[0]
        raise InputError("There are no rows. Give at least one.")

    def sequences(self, states: Sequence[str]) -> Any:
        """The typed partitions."""
        typist = self._typist
        events = self._raw.map(partial(typist.events, states), self.saved)
        return PartitionedSequences(typist.columns, events, self._slots, typist.origins)


@dataclass(frozen=True)
class _Typist:
    columns: Columns
    roles: Mapping[str, Role]
    options: Options
    origins: Origins

    def events(self, states: Sequence[str], raw: _Raw, saved: Checkpoint | None) -> pd.DataFrame:
        frame = self._read(raw, monitoring.names_in(saved)).frame
        frame = monitoring.blank_unknown(frame, [self.columns.known_state], states)
        if self.columns.value == (COUNT,) and self.columns.aggregate == "count":
            frame = frame.assign(**{COUNT: 1})
        return frame.set_axis(raw[1])

    def head(self, raw: _Raw) -> Reading | None:
        return replace(self._read(raw, None), frame=pd.DataFrame()) if len(raw[1]) else None

    def _read(self, raw: _Raw, known: Any) -> Reading:
        with self.origins.naming(raw[1]):
            return convert(raw[0], self.roles, self.options, known=known)


def _conclude(
    fit: "HMMFit",
    belief: Any,
    policy: Policy,
    folder: Folder,
    staging: Path,
    diagnostics: dict[str, Any] | None,
) -> Outcome:
    log.info("Scoring %d partitions", len(belief.sequences.slots))
    decisions = PartitionedDecisions(belief, policy.costs, policy.capacity)
    with parts_for(staging / folder.names[0]) as path:
        parts = decisions.write(Acted.of, path, staging / "checkpoint.nc")
    acted = Acted(
        rows=sum(part.rows for part in parts),
        entities=sum(part.entities for part in parts),
        actions=added(part.actions for part in parts),
        interventions=sum(part.interventions for part in parts),
        expected_gain=sum(part.expected_gain for part in parts),
        leading=pd.concat([part.leading for part in parts]).nlargest(ROWS_SHOWN, "expected_gain"),
    )
    return monitoring.summed_up(fit, acted, policy, folder, staging, diagnostics)
