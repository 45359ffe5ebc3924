"""What Temporal's sandbox must share with the worker, so that workflow code sees the same classes and registries."""

from dataclasses import replace

from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

_MODULES = ("takeback", "pydantic", "pydantic_core", "annotated_types")


def with_takeback(runner: SandboxedWorkflowRunner) -> SandboxedWorkflowRunner:
    return replace(runner, restrictions=runner.restrictions.with_passthrough_modules(*_MODULES))
