"""Decides which retry policy a step runs with, and reads how Temporal's retries of it ended."""

from collections.abc import Sequence
from dataclasses import replace

from temporalio.api.common.v1 import Payload
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, RetryState

from takeback.contract import names
from takeback.contract.plugin.declared_steps import DeclaredStep, RecoverableOptions
from takeback.contract.plugin.step_log import StepRecord
from takeback.interceptors.frameworks.base import Framework
from takeback.workflows.sdk.payloads import header

SAFE_ATTEMPTS = 3
UNLIMITED = 0


def keeps_policy(
    policy: RetryPolicy | None, tool: DeclaredStep, rules: RecoverableOptions, framework: Framework
) -> bool:
    """Whether a step gets as many attempts as its caller asked for. If not, takeback limits them."""
    if rules.raises_failures:
        return True
    if policy is None:
        return False
    if policy.maximum_attempts != UNLIMITED:
        return True
    is_frameworks = framework.adds_a_policy and replace(policy, non_retryable_error_types=None) == RetryPolicy()
    return tool.effect == "undeclared" and not is_frameworks and not rules.began_before_0_4


def policy_for(
    policy: RetryPolicy | None, kept: bool, safe: bool, final_errors: Sequence[str] = ()
) -> RetryPolicy | None:
    """Build the policy to run with. One that has no limit of its own does not retry `final_errors`."""
    has_limit = policy is not None and policy.maximum_attempts != UNLIMITED
    if has_limit or (kept and not final_errors):
        return policy
    attempts = UNLIMITED if kept else limit_for(safe)
    if policy is None:
        return RetryPolicy(maximum_attempts=attempts, non_retryable_error_types=[*final_errors])
    return replace(
        policy,
        maximum_attempts=attempts,
        non_retryable_error_types=[*(policy.non_retryable_error_types or ()), *final_errors],
    )


def limit_for(safe: bool) -> int:
    return SAFE_ATTEMPTS if safe else 1


def attempts_of(policy: RetryPolicy | None) -> int:
    """How many attempts an activity gets."""
    return policy.maximum_attempts if policy else UNLIMITED


def header_for(record: StepRecord) -> dict[str, Payload]:
    """Build the header that asks a step's attempts to tell the run if they go on failing."""
    return {names.RETRIED_HEADER: header({"id": record.id, "key": record.key, "launch": record.launches})}


def is_final(error: BaseException | None, policy: RetryPolicy | None) -> bool:
    """Whether the policy does not retry this error of an attempt."""
    if not isinstance(error, ApplicationError):
        return False
    return error.non_retryable or error.type in ((policy and policy.non_retryable_error_types) or ())


def were_stopped(error: BaseException, policy: RetryPolicy | None) -> bool:
    """Whether an attempt's failure came to the workflow only because a cancel had been requested."""
    is_after_cancel = getattr(error, "retry_state", None) == RetryState.CANCEL_REQUESTED
    return is_after_cancel and not is_final(error.__cause__, policy)
