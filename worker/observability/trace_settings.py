"""Whether and where to send spans. Apart from the exporter, so that the CLI can ask without loading it."""

from collections.abc import Mapping

from takeback.contract.text import clean

ARGUMENTS_VARIABLE = "TAKEBACK_TRACE_ARGUMENTS"


def is_on(value: str | None) -> bool:
    return (value or "").strip().lower() in ("1", "true", "yes", "on")


def settings_in(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(("OTEL_", ARGUMENTS_VARIABLE))}


def _otlp(environment: Mapping[str, str], name: str) -> str | None:
    return environment.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or environment.get(f"OTEL_EXPORTER_OTLP_{name}")


def protocol(environment: Mapping[str, str]) -> str:
    return (_otlp(environment, "PROTOCOL") or "http/protobuf").strip()


def destination(environment: Mapping[str, str]) -> str | None:
    """Where spans go. None when tracing is off, as it is until a collector or an exporter is named."""
    exporters = environment.get("OTEL_TRACES_EXPORTER", "")
    if is_on(environment.get("OTEL_SDK_DISABLED")) or (exporters and "otlp" not in exporters):
        return None
    return _otlp(environment, "ENDPOINT") or ("the default OTLP endpoint" if exporters else None)


def describe(environment: Mapping[str, str]) -> str:
    where = destination(environment)
    return f"sent to {clean(where)} ({protocol(environment)})" if where else "off (set OTEL_EXPORTER_OTLP_ENDPOINT)"
