"""risk_model.json: a risk model as JSON with explicit keys, and no patient's row.

An array is stored as its shape and its little-endian single-precision values in Base64.
"""

import base64
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from msvi_core.errors import DataError
from msvi_core.methods.arrays import Floats
from msvi_core.methods.ranking.imputation import Imputer
from msvi_core.methods.ranking.records import ValueContrast
from msvi_core.methods.risk.cohort_summary import FollowUpStart
from msvi_core.methods.risk.forecast import Process, Start
from msvi_core.methods.risk.hazards import Product, StateHazards, TransitionHazard
from msvi_core.methods.risk.model import RiskModel
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.predictors import Predictor
from msvi_core.methods.risk.validation import RiskValidation
from msvi_core.schema import parse_saved_json, strip_format_key
from msvi_core.settings import Settings

FORMAT_VERSION = 1
KIND = "msvi risk model"


def serialize_risk_model(model: RiskModel) -> bytes:
    """Return the content of risk_model.json, which `load_risk_model` reads."""
    process = model.process
    values = {
        "kind": KIND,
        "format": FORMAT_VERSION,
        "msvi": model.msvi_version,
        "settings": model.settings.to_dict(),
        "patients": model.patient_count,
        "states": model.states,
        "start_states": model.start_states,
        "time_unit": model.time_unit,
        "resolution": process.resolution,
        "max_horizon": model.max_horizon if math.isfinite(model.max_horizon) else None,
        "follow_up_start": model.follow_up_start._asdict(),
        "cohort_fingerprint": model.cohort_fingerprint,
        "outcome": _encode_outcome(model.default_outcome),
        "strata": process.strata,
        "stratum_values": process.stratum_values,
        "validation": model.validation and _encode_validation(model.validation),
        "predictors": [_encode_predictor(predictor) for predictor in model.predictors.values()],
        "hazards": {state: _encode_state(hazards) for state, hazards in process.hazards.items()},
    }
    return json.dumps(values, ensure_ascii=False, allow_nan=False).encode()


def save_risk_model(model: RiskModel, path: str | Path) -> None:
    """Write a risk model as versioned JSON, which holds no patient's row and no rare level.

    Parameters
    ----------
    model : RiskModel
    path : str or Path
    """
    Path(path).write_bytes(serialize_risk_model(model))


def load_risk_model(source: str | Path | bytes) -> RiskModel:
    """Read a risk model that `save_risk_model`, the dashboard or `msvi rank` wrote.

    Parameters
    ----------
    source : str, Path or bytes
        The file's path, or its content.

    Returns
    -------
    RiskModel

    Raises
    ------
    DataError
        If the file is not a risk model, is damaged, or is of a newer format.
    """
    content = source if isinstance(source, bytes) else Path(source).read_bytes()
    values = parse_saved_json(content, "risk model")
    if not isinstance(values, dict) or values.get("kind") != KIND or "format" not in values:
        raise DataError("This is not a saved risk model. Choose the file risk_model.json.")
    values = strip_format_key(values, FORMAT_VERSION, "risk model")
    try:
        model = _decode_model(values)
        # A prediction from each state reads every array, so any mismatch of shapes shows here.
        horizon = model.check_times(model.default_outcome.horizon)
        for state in (model.make_start().state, *model.process.hazards):
            model.summarise_probabilities(pd.DataFrame(index=[0]), Start(state), horizon)
    except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError):
        raise DataError("This risk model's file is damaged. Save the model again.") from None
    return model


def _decode_model(values: dict[str, Any]) -> RiskModel:
    settings = Settings.from_dict(values["settings"])
    predictors = map(_decode_predictor, values["predictors"])
    return RiskModel(
        process=Process(
            hazards={state: _decode_state(entry) for state, entry in values["hazards"].items()},
            clock=settings.clock,
            resolution=float(values["resolution"]),
            strata=values["strata"],
            stratum_values=tuple(values["stratum_values"]),
        ),
        states=tuple(values["states"]),
        start_states=tuple(values["start_states"]),
        predictors={predictor.name: predictor for predictor in predictors},
        settings=settings,
        time_unit=str(values["time_unit"]),
        patient_count=int(values["patients"]),
        default_outcome=_decode_outcome(values["outcome"]),
        max_horizon=float(values["max_horizon"] or math.inf),
        follow_up_start=_decode_start(values["follow_up_start"]),
        cohort_fingerprint=str(values["cohort_fingerprint"]),
        msvi_version=str(values["msvi"]),
        validation=values["validation"] and _decode_validation(values["validation"]),
    )


def _encode_outcome(outcome: Outcome) -> dict[str, Any]:
    return {
        "state": outcome.state,
        "horizon": float(outcome.horizon),
        "horizon_from": "follow_up_start",
        "measure": outcome.measure,
    }


def _decode_start(values: dict[str, Any]) -> FollowUpStart:
    return FollowUpStart(float(values["time"]), bool(values["is_common"]))


def _decode_outcome(values: dict[str, Any]) -> Outcome:
    return Outcome(values["state"], values["horizon"], values["measure"])


def _encode_predictor(predictor: Predictor) -> dict[str, Any]:
    return {
        "name": predictor.name,
        "label": predictor.label,
        "unit": predictor.unit,
        "values": predictor.values,
        "fractions": predictor.fractions,
        "typical": predictor.typical,
        "limits": predictor.limits,
        "contrast": predictor.contrast,
        "known_in": predictor.known_in,
        "missing_codes": predictor.missing_codes,
    }


def _decode_predictor(values: dict[str, Any]) -> Predictor:
    limits, contrast = values["limits"], values["contrast"]
    return Predictor(
        name=values["name"],
        label=values["label"],
        unit=values["unit"],
        values=tuple(values["values"]),
        fractions=tuple(values["fractions"]),
        typical=values["typical"],
        limits=limits and (float(limits[0]), float(limits[1])),
        contrast=contrast and ValueContrast(*contrast),
        known_in=tuple(values["known_in"]),
        missing_codes=tuple(values["missing_codes"]),
    )


def _encode_state(hazards: StateHazards) -> dict[str, Any]:
    return {
        "imputer": hazards.imputer and hazards.imputer.to_dict(),
        "missing_fractions": hazards.missing_fractions,
        "knots": hazards.knots.tolist(),
        "stratum_ends": hazards.stratum_ends,
        "median_stay": hazards.median_stay,
        "transitions": [_encode_transition(hazard) for hazard in hazards.transitions],
    }


def _decode_state(values: dict[str, Any]) -> StateHazards:
    return StateHazards(
        imputer=values["imputer"] and Imputer.from_dict(values["imputer"]),
        missing_fractions=values["missing_fractions"],
        knots=np.array(values["knots"], float),
        stratum_ends=tuple(map(float, values["stratum_ends"])),
        median_stay=float(values["median_stay"]),
        transitions=tuple(map(_decode_transition, values["transitions"])),
    )


def _encode_transition(hazard: TransitionHazard) -> dict[str, Any]:
    products = [
        {
            "variables": product.variables,
            "curves": [_encode_array(curve) for curve in product.curves],
            "coefficients": _encode_array(product.coefficients),
        }
        for product in hazard.products
    ]
    return {
        "target": hazard.target,
        "period_starts": hazard.period_starts.tolist(),
        "effects": {name: _encode_array(effect) for name, effect in hazard.effects.items()},
        "products": products,
        "baseline": _encode_array(hazard.baseline),
        "exit_fraction": hazard.exit_fraction,
    }


def _decode_transition(values: dict[str, Any]) -> TransitionHazard:
    products = (
        Product(
            variables=tuple(product["variables"]),
            curves=tuple(map(_decode_array, product["curves"])),
            coefficients=_decode_array(product["coefficients"]),
        )
        for product in values["products"]
    )
    return TransitionHazard(
        target=values["target"],
        period_starts=np.array(values["period_starts"], float),
        effects={name: _decode_array(effect) for name, effect in values["effects"].items()},
        products=tuple(products),
        baseline=_decode_array(values["baseline"]),
        exit_fraction=float(values["exit_fraction"]),
    )


def _encode_validation(validation: RiskValidation) -> dict[str, Any]:
    def encode_table(table: pd.DataFrame) -> dict[str, Any]:
        return dict(table.astype(object).where(table.notna(), None).to_dict("list"))

    return {
        "outcome": _encode_outcome(validation.outcome),
        "time_unit": validation.time_unit,
        "follow_up_start": validation.follow_up_start._asdict(),
        "design": validation.design,
        "by": validation.by,
        "score": validation.score,
        "folds": validation.fold_count,
        "excluded": validation.excluded_count,
        "metrics": encode_table(validation.metrics),
        "calibration": encode_table(validation.calibration),
    }


def _decode_validation(values: dict[str, Any]) -> RiskValidation:
    def decode_table(columns: dict[str, list[Any]]) -> pd.DataFrame:
        return pd.DataFrame(
            {name: [np.nan if v is None else v for v in cells] for name, cells in columns.items()}
        )

    return RiskValidation(
        outcome=_decode_outcome(values["outcome"]),
        time_unit=values["time_unit"],
        follow_up_start=_decode_start(values["follow_up_start"]),
        design=values["design"],
        metrics=decode_table(values["metrics"]),
        calibration=decode_table(values["calibration"]),
        by=values["by"],
        score=values["score"],
        fold_count=values["folds"],
        excluded_count=values["excluded"],
    )


def _encode_array(array: Floats) -> dict[str, Any]:
    content = base64.b64encode(array.astype("<f4").tobytes()).decode()
    return {"shape": array.shape, "float32": content}


def _decode_array(values: dict[str, Any]) -> Floats:
    array = np.frombuffer(base64.b64decode(values["float32"], validate=True), "<f4")
    if not np.isfinite(array).all():
        raise ValueError("An array holds a value that is not finite.")
    return array.reshape(values["shape"])
