"""Checking a step's `undo_retry` and `undo_attempts`, and turning them into data."""

import math
from datetime import timedelta

from temporalio.common import RetryPolicy

from takeback.contract.plugin.back_off import BackOff
from takeback.contract.plugin.declarations import StepDeclaration, journaled


def back_off_of(declared: StepDeclaration) -> BackOff | None:
    """The back-off that a declaration asks for, if any. Raises a `ValueError` that says what is wrong with it."""
    policy, attempts = declared.undo_retry, declared.undo_attempts
    if declared.undo is journaled and declared.undo_timeout is not None:
        raise ValueError("undo_timeout is for a compensation, and takeback.journaled runs none")
    if attempts is not None:
        if policy is not None:
            raise ValueError("give undo_retry or undo_attempts, not both. A RetryPolicy has maximum_attempts")
        if type(attempts) is not int or attempts < 1:
            raise ValueError("undo_attempts must be a whole number, at least 1")
        return BackOff(attempts=attempts)
    if policy is None:
        return None
    if not isinstance(policy, RetryPolicy):
        raise ValueError(f"undo_retry must be a temporalio.common.RetryPolicy, not {policy!r}")
    first = _seconds("initial_interval", policy.initial_interval)
    # As in Temporal, the longest pause is a hundred times the first unless the policy says otherwise.
    longest = 100 * first if policy.maximum_interval is None else _seconds("maximum_interval", policy.maximum_interval)
    factor, final = policy.backoff_coefficient, policy.non_retryable_error_types or ()
    if longest < first:
        raise ValueError("the maximum_interval of undo_retry must not be less than its initial_interval")
    if not (isinstance(factor, int | float) and 1 <= factor < math.inf):
        raise ValueError("the backoff_coefficient of undo_retry must be a number, at least 1")
    if type(policy.maximum_attempts) is not int or policy.maximum_attempts < 0:
        raise ValueError("the maximum_attempts of undo_retry must be a whole number, 0 or more")
    if isinstance(final, str) or not all(isinstance(name, str) for name in final):
        raise ValueError("the non_retryable_error_types of undo_retry must be a list of names")
    return BackOff(first, float(factor), longest, policy.maximum_attempts, tuple(final))


def _seconds(name: str, value: object) -> float:
    if not isinstance(value, timedelta) or value <= timedelta():
        raise ValueError(f"the {name} of undo_retry must be a positive timedelta")
    return value.total_seconds()
