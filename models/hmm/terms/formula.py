"""From column names and a formula to terms.

formulaic parses the formula. Nothing in it is run as Python: a call must name one of `BASES` or
`TERMS`, and take one column and then plain numbers. So a fit that holds one is safe to open.
"""

import ast
import json
from dataclasses import replace

from rarecast.models.errors import InputError, choose
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.terms import TERMS
from rarecast.models.hmm.terms.base import FormulaTerm, Term, measure
from rarecast.models.hmm.terms.bases import BASES, expand
from rarecast.models.hmm.terms.covariates import Factor, Slopes, interaction

_EXAMPLE = "such as 'bs(age, df=5) + cyclic(day, 7) + region'"


def terms_of(
    sequences: Sequences,
    columns: tuple[str, ...],
    formula: str | None = None,
    switching: tuple[str, ...] = (),
) -> tuple[Term, ...]:
    """The terms of these columns and this formula. Those that read a `switching` column switch.

    A `switching` column that is named nowhere else is a covariate too.
    """
    for name in {name for name in columns if columns.count(name) > 1}:
        raise InputError(f"Column {name!r} is already in the model. Drop it as a covariate.")
    products = [[Factor.of(sequences, name)] for name in columns]
    own: list[FormulaTerm] = []
    for parts in [] if formula is None else _parsed(sequences, formula):
        factors = [part for part in parts if isinstance(part, Factor)]
        if len(factors) == len(parts):
            products += [factors] * (factors not in products)
        elif len(parts) > 1:
            raise InputError(f"{', '.join(TERMS)} cannot be part of an interaction. Use bs there.")
        else:
            own += [part for part in parts if isinstance(part, FormulaTerm)]
    read = {factor.column for factors in products for factor in factors} | {t.column for t in own}
    products += [[Factor.of(sequences, name)] for name in switching if name not in read]
    terms: list[Term] = []
    for switches in (False, True):
        chosen = [p for p in products if any(f.column in switching for f in p) == switches]
        if covariates := tuple(one for each in chosen for one in interaction(sequences, each)):
            terms.append(Slopes(covariates=covariates, switching=switches))
    return (*terms, *(replace(term, switching=term.column in switching) for term in own))


def _parsed(sequences: Sequences, formula: str) -> list[list[Factor | FormulaTerm]]:
    """The factors of each product in the formula. The intercept is the state's mean."""
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    try:
        parsed = Formula(str(formula).strip().removeprefix("~"))
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Cannot read the formula {formula!r}: {reason}") from error
    if not isinstance(parsed, SimpleFormula):
        raise InputError(f"Give only the right side of the formula, {_EXAMPLE}.")
    return [
        [
            Factor.of(sequences, factor.expr)
            if factor.eval_method.name == "LOOKUP"
            else _called(sequences, factor.expr)
            for factor in term.factors
        ]
        for term in parsed
        if str(term) != "1"
    ]


def _called(sequences: Sequences, text: str) -> Factor | FormulaTerm:
    try:
        match ast.parse(text.replace("`", '"'), mode="eval").body:
            case ast.Call(ast.Name(name), [ast.Name(column) | ast.Constant(column), *rest], named):
                arguments = [ast.literal_eval(argument) for argument in rest]
                options = {str(word.arg): ast.literal_eval(word.value) for word in named}
            case _:
                raise ValueError(f"a formula has columns, and functions of one column, {_EXAMPLE}")
        choose("function in a formula:", name, ["C", *BASES, *TERMS])
        column = str(column)
        if column != sequences.columns.time or name == "C":
            plain = Factor.of(sequences, column, text=name == "C")
            if name == "C":
                return plain
        if name in TERMS:
            return TERMS[name].of(sequences, column, *arguments, **options)
        unplaced = json.dumps([name, arguments, options, {}])
        values, basis = expand(measure(sequences, column), unplaced)
    except InputError:
        raise
    except (SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"Cannot use {text} in a formula: {str(error).rstrip('.')}.") from error
    title, count = f"{name}({column})", values.shape[1]
    if name == "cyclic":  # one column may have several periods
        title = f"cyclic({column}, {options.get('period') or arguments[0]:g})"
    labels = tuple(f"{title}[{number + 1}]" for number in range(count)) if count > 1 else (title,)
    return Factor(column, labels, basis=basis)
