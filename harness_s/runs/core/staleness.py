"""Which policy and which calibration a step uses. Both follow from its number, never from timing."""

from dataclasses import replace

from harness_s.events.types import CalibrationCompleted
from harness_s.recipes.schema import Schedule
from harness_s.runs.core.state import Checkpoint, Training


def policy_version(schedule: Schedule, step: int) -> int:
    return max(0, step - 1 - schedule.max_staleness)


def calibration_step(schedule: Schedule, step: int) -> int:
    """The evidence may lag the policy as the policy lags the trainer, which lets a calibration overlap."""
    newest = policy_version(schedule, step) - schedule.max_staleness
    return max((each for each in schedule.validation_steps if each <= newest), default=0)


def may_start(state: Training, step: int) -> bool:
    schedule = state.created.recipe.schedule
    return (
        step <= state.steps
        and policy_version(schedule, step) <= state.latest.step
        and state.calibration is not None
        and calibration_step(schedule, step) <= state.calibration.step
    )


def policy_for(state: Training, step: int) -> Checkpoint:
    """A run that finished has kept no earlier versions, so its extension starts from the final one."""
    version = policy_version(state.created.recipe.schedule, step)
    return next(each for each in (*state.earlier, state.latest) if each.step >= version)


def evidence_for(state: Training, step: int) -> CalibrationCompleted:
    wanted = calibration_step(state.created.recipe.schedule, step)
    return next(
        each for each in (*state.earlier_calibrations, state.calibration) if each and each.step == wanted
    )


def uncalibrated(state: Training) -> list[Checkpoint]:
    """Those that are due for a calibration, oldest first."""
    due = {0, *state.created.recipe.schedule.validation_steps}
    done = state.calibration.step if state.calibration else -1
    return [each for each in (*state.earlier, state.latest) if each.step in due and each.step > done]


def without_outdated(state: Training) -> Training:
    schedule, step = state.created.recipe.schedule, state.latest.step + 1
    return replace(
        state,
        earlier=tuple(
            each
            for each in state.earlier
            if each.step >= policy_version(schedule, step) or each in uncalibrated(state)
        ),
        earlier_calibrations=tuple(
            each for each in state.earlier_calibrations if each.step >= calibration_step(schedule, step)
        ),
    )
