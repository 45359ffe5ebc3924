"""What a Temporal server has counted. Its metric `action` counts the calls that Temporal Cloud bills."""

from collections import Counter

import httpx
from prometheus_client.parser import text_string_to_metric_families


def counted(metrics_port, namespace, metric="action"):
    """The counts so far, by the kind of call."""
    lines = httpx.get(f"http://127.0.0.1:{metrics_port}/metrics", trust_env=False, verify=False, timeout=60).text
    wanted = "\n".join(line for line in lines.splitlines() if line.startswith(f"{metric}{{"))
    counts = Counter()
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            labels = sample.labels
            if labels["namespace"] == namespace.replace("-", "_") and labels["service_name"] == "frontend":
                counts[labels.get("action_type") or labels["operation"]] += int(sample.value)
    return counts
