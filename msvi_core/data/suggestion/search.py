"""Building and scoring the candidates of a rule, and completing its questions."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from msvi_core.data.build import build_cohort_from_table
from msvi_core.data.cohort import Cohort
from msvi_core.data.mapping import Mapping
from msvi_core.data.mapping_edits import Draft
from msvi_core.data.questions import CohortCounts, Question, compute_patch
from msvi_core.data.reading import NeedsChoice
from msvi_core.data.suggestion.columns import SAMPLE_ROW_COUNT, Profile
from msvi_core.data.suggestion.proposal import Proposal, Rule
from msvi_core.data.suggestion.review import check_blank_until, check_cohort, check_columns
from msvi_core.errors import DataError

# These questions drop the options that fit the table badly, and vanish if the others agree.
_SCORED_CODES = ("rows", "time", "population")
_SCORE_TOLERANCE = 0.1


class Candidate(NamedTuple):
    """A proposal, its cohort or build error, and the fraction of patients analysed, or -1."""

    proposal: Proposal
    result: Cohort | DataError
    score: float


def _serialize_draft(draft: Draft) -> Draft:
    """Return a deep copy of `draft` with columns as names, and without empty values."""
    text = json.dumps(draft, default=str)
    return dict(json.loads(text, object_hook=lambda keys: {k: v for k, v in keys.items() if v}))


class CandidateSearch:
    """Runs `rule` on the table of `columns` under different answers."""

    def __init__(self, columns: list[Profile], rule: Rule) -> None:
        self._columns, self._rule = columns, rule
        self._stride = 1 + len(columns[0].values) // SAMPLE_ROW_COUNT
        self._results: dict[tuple[str, int], Cohort | DataError] = {}

    def _build_cohort(self, draft: Draft, stride: int) -> Cohort | DataError:
        """Build `draft` on every `stride`-th patient, or on all if the sample does not build."""
        if (key := (json.dumps(draft, sort_keys=True), stride)) not in self._results:
            try:
                table, mapping = self._columns[0].table, Mapping.from_dict(draft)
                if stride > 1:
                    codes = table.get_text(mapping.id).codes if mapping.id else table.row_numbers
                    table = table.select_rows(np.flatnonzero(codes % stride == 0))
                self._results[key] = build_cohort_from_table(table, mapping)
            except DataError as error:
                self._results[key] = self._build_cohort(draft, 1) if stride > 1 else error
        return self._results[key]

    def _evaluate_answers(self, answers: dict[str, str]) -> Candidate:
        """Return the reviewed and built candidate that the rule gives for `answers`."""
        self._rule(proposal := Proposal(self._columns, answers))
        proposal.draft = _serialize_draft(proposal.draft)
        check_columns(proposal)
        cohort = self._build_cohort(_serialize_draft(proposal.draft), self._stride)
        if isinstance(cohort, NeedsChoice) and cohort.field == "blank_until":
            check_blank_until(proposal, cohort.column)
            cohort = self._build_cohort(_serialize_draft(proposal.draft), self._stride)
        if isinstance(cohort, Cohort):
            check_cohort(proposal, cohort)
        proposal.draft = _serialize_draft(proposal.draft)
        if isinstance(cohort := self._build_cohort(proposal.draft, self._stride), DataError):
            return Candidate(proposal, cohort, -1)
        return Candidate(proposal, cohort, 1 / (1 + cohort.excluded_count / cohort.patient_count))

    def _rank_options(self, question: Question, answers: dict[str, str]) -> dict[str, Candidate]:
        """Return the candidates of the options that are worth offering, by value."""
        values = [option.value for option in question.options]
        candidates = [self._evaluate_answers(answers | {question.key: value}) for value in values]
        threshold = max(candidate.score for candidate in candidates) - _SCORE_TOLERANCE
        minimum = threshold if question.code in _SCORED_CODES else min(0, candidates[0].score)
        return {v: c for v, c in zip(values, candidates, strict=True) if c.score >= minimum}

    def resolve_questions(
        self, answers: dict[str, str], base: Draft | None = None
    ) -> tuple[Candidate, list[Question]]:
        """Return the best candidate for `answers`, and the questions that scores do not settle.

        The options' changes are relative to `base`, by default the best candidate's draft.
        """
        assumed, best, questions = dict(answers), self._evaluate_answers(answers), []
        for code in _SCORED_CODES:
            for key, question in best.proposal.questions.items():
                if question.code == code and key not in assumed:
                    assumed[key], best = next(iter(self._rank_options(question, assumed).items()))
        for key, question in best.proposal.questions.items():
            candidates, options = self._rank_options(question, assumed), []
            answer = next((o.value for o in question.options if o.value == answers.get(key)), None)
            is_exact = question.blocking or self._stride == 1
            for option in question.options:
                if candidate := best if option.value == answer else candidates.get(option.value):
                    draft, counts = candidate.proposal.draft, None
                    if is_exact and isinstance(cohort := self._build_cohort(draft, 1), Cohort):
                        counts = CohortCounts.from_cohort(cohort)
                    changes = compute_patch(base or best.proposal.draft, draft)
                    options.append(replace(option, changes=changes, counts=counts))
            outcomes = [option.counts for option in options if option.counts]
            is_unanimous = all(counts.is_close(outcomes[0]) for counts in outcomes)
            if answer or not (is_unanimous and question.code in _SCORED_CODES):
                questions.append(replace(question, options=tuple(options), answer=answer))
        return best, questions
