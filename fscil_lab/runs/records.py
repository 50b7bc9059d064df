"""What `run.json` holds."""

from typing import Any, TypedDict


class TrainingRecord(TypedDict):
    """One stage of training."""

    title: str
    seconds: float
    compile_seconds: float
    hardware: str
    precision: str
    parameters: int
    """How many were trained."""
    curves: dict[str, list[float]]
    """`epoch`, and each loss term."""
    earlier_stage: "TrainingRecord | None"


class PlanRecord(TypedDict):
    """What is known before training, and so all that an unfinished run has."""

    identity: str
    code: str
    """Equal for runs of the same code, whatever their settings."""
    training: str
    """Equal for runs that differ only in what comes after session 0, such as the head."""
    method: str
    title: str
    built_in: bool
    preset: str
    seed: int
    settings: dict[str, Any]
    data: str
    fscil_lab: str
    torch: str


class RunRecord(PlanRecord, TrainingRecord):
    encoder: str
    """Its fingerprint."""
