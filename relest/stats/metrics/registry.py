"""Every metric, in display order. Add a metric here to make it available in every command."""

from relest.stats.metrics import classification, mean_losses, ranking
from relest.stats.metrics.base import Metric

METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        ranking.AUC,
        ranking.AVERAGE_PRECISION,
        mean_losses.ERROR,
        mean_losses.ACCURACY,
        *classification.AVERAGES,
        mean_losses.COST,
        *classification.CLASS_METRICS,
        classification.SELECTION_RATE,
    )
}
