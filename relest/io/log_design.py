"""The design that evaluation logs declare: their ids, trials, clusters, groups and scorers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from relest.exceptions import InputError, format_list, format_option, quote_text
from relest.io.formats.base import LogMetadata
from relest.io.roles import SUMMARY, ColumnExpression, ColumnKey, IdentifierExpression, Projection, Role
from relest.io.sources import DataSource, Sources
from relest.io.types import LoadSpec
from relest.options import InputOptions

_ANSWER = ColumnKey(Role.AUXILIARY_TRUTH)


@dataclass(frozen=True)
class LogDesign:
    """Properties of all evaluation logs of one load, whose columns must have the same meaning."""

    has_trials: bool
    has_several_tasks: bool  # each of which numbers its own items and clusters
    cluster_columns: Mapping[str, str]  # by task; "" is the key unless there are several tasks
    group_column: str | None
    weight_column: str | None

    def get_cluster_column(self, log: LogMetadata) -> str | None:
        """Return the column of the independent units of `log`, if those are not its rows."""
        default = log.id_column if self.has_trials or self.cluster_columns else None
        return self.cluster_columns.get(log.task if self.has_several_tasks else "", default)

    def apply_defaults(
        self, options: InputOptions, log: LogMetadata, model_column: str | None
    ) -> InputOptions:
        """Return `options` with the columns that `log` declares, where they name none."""
        return replace(
            options,
            outcome=options.outcome if _names_outcome(options) else (log.outcome_column,),
            id=options.id or log.id_column,
            cluster=options.cluster or self.get_cluster_column(log),
            weight=options.weight or self.weight_column,
            average_over=options.average_over or self.group_column,
            model=options.model or model_column,
            frequency=options.frequency or "none",
        )

    def adapt_projection(self, projection: Projection, log: LogMetadata) -> Projection:
        """A log has no summary rows, and its ids and clusters are local to their task."""
        adapted = {key: expression for key, expression in projection.items() if key != SUMMARY}
        if log.answer_column and _ANSWER in adapted:
            adapted[_ANSWER] = ColumnExpression(log.answer_column)
        local_columns = (log.id_column, self.cluster_columns.get(log.task)) if self.has_several_tasks else ()
        for key, expression in adapted.items():
            if isinstance(expression, IdentifierExpression) and expression.column in local_columns:
                adapted[key] = IdentifierExpression(expression.column, "task")
        return adapted


def _names_outcome(options: InputOptions) -> bool:
    return bool(options.outcome or options.pred or options.truth)


def _list_logs(source: DataSource) -> list[LogMetadata]:
    return [shard.log for shard in source.shards if shard.log]


def infer_log_design(sources: Sequence[DataSource], options: InputOptions, spec: LoadSpec) -> LogDesign:
    """Combine the declarations of all logs. One that any log makes applies to those paired with it."""
    logs_by_source = list(map(_list_logs, sources))
    if any(0 < len(logs) < len(source.shards) for logs, source in zip(logs_by_source, sources, strict=True)):
        raise InputError("The log of an evaluation tool cannot be pooled with other files.")
    if len(sources) > 1 and all(logs_by_source):
        _validate_logs_match(logs_by_source, options)
    all_logs = [log for logs in logs_by_source for log in logs]
    gate_error = next((log.gate_error for log in all_logs if log.gate_error), None)
    if gate_error and spec.is_gate:
        raise InputError(gate_error)
    _validate_reductions(logs_by_source, spec)
    cluster_column = next((log.cluster_column for log in all_logs if log.cluster_column), None)
    if cluster_column and spec.needs_trials and not options.cluster:
        raise InputError(
            f"The log declares clusters by {quote_text(cluster_column)}, and pass@k and pass^k need "
            f"independent questions. If they are independent, pass {format_option('cluster', 'id')}."
        )
    slice_columns = {column for name in options.by for column in name.split(",")}
    group_column = next((log.group_column for log in all_logs if log.group_column), None)
    if group_column and not spec.accepts_strata:
        if not {group_column, group_column.rpartition(".")[2]} & {*slice_columns, *options.where}:
            raise InputError(
                f"The log reports the unweighted mean over {quote_text(group_column)}, and this command "
                f"pools the items. Select one group with {format_option('where')}, or keep them apart with "
                f"{format_option('by')}."
            )
        group_column = None
    has_several_tasks = any(len({log.task for log in logs}) > 1 for logs in logs_by_source)
    return LogDesign(
        any(log.has_trials or slice_columns & {"model", *log.variant_columns} for log in all_logs),
        has_several_tasks,
        {log.task if has_several_tasks else "": log.cluster_column for log in all_logs if log.cluster_column},
        group_column,
        next((log.weight_column for log in all_logs if log.weight_column), None),
    )


def _validate_reductions(logs_by_source: Sequence[Sequence[LogMetadata]], spec: LoadSpec) -> None:
    """The best of ten trials is comparable neither with the best of two, nor with a single trial."""
    reductions = [{log.reduction for log in logs} for logs in logs_by_source if logs]
    names = sorted({name for source_names in reductions for name in source_names if name})
    if names and (spec.needs_trials or any(source_names != reductions[0] for source_names in reductions)):
        cause = "pass@k and pass^k need single trials" if spec.needs_trials else "another log differs in this"
        raise InputError(
            f"A log reduces each question by {names[0]}, but {cause}. To use the single epochs, pass "
            f"{format_option('cluster', 'id')}.",
            {"cluster": "id"},
        )


def select_other_scorers(sources: Sources, options: InputOptions) -> dict[str, Sources]:
    """For each unselected scorer that every input has, return `sources` with that scorer as the default."""
    names_by_source = [
        dict.fromkeys(name for log in _list_logs(source) for name in log.other_outcomes)
        for source in sources.predictions
    ]
    if _names_outcome(options):
        return {}

    def select_scorer(source: DataSource, name: str) -> DataSource:
        shards = [
            replace(shard, log=replace(shard.log, outcome_column=name))
            if shard.log and name in shard.log.other_outcomes
            else shard
            for shard in source.shards
        ]
        return replace(source, shards=shards)

    return {
        name: replace(sources, predictions=[select_scorer(source, name) for source in sources.predictions])
        for name in names_by_source[-1]
        if all(name in names for names in names_by_source)
    }


def _validate_logs_match(logs_by_source: Sequence[Sequence[LogMetadata]], options: InputOptions) -> None:
    """Ids such as 1, 2, 3 match in any two logs, so the tasks and the scorers must match too."""
    tasks = [{log.task for log in logs if log.has_task_name} for logs in logs_by_source]
    if all(tasks) and not set.intersection(*tasks) and not options.id:
        id_column = logs_by_source[0][0].id_column
        raise InputError(
            f"The logs are of different tasks: {format_list(sorted(set.union(*tasks)))}. If they have the "
            f"same items, pass {format_option('id', id_column)}.",
            {"id": id_column},
        )
    has_one_task_each = all(len({log.task for log in logs}) == 1 for logs in logs_by_source)
    scorers_by_task: dict[str, dict[str, None]] = {}
    for logs in logs_by_source:
        for log in logs:
            scorers_by_task.setdefault("" if has_one_task_each else log.task, {})[log.outcome_column] = None
    for scorers in scorers_by_task.values():
        if len(scorers) > 1 and not _names_outcome(options):
            raise InputError(
                f"The logs report different scorers first: {format_list(scorers)}. Name one that all of them "
                "have.",
                *({"outcome": scorer} for scorer in scorers),
            )
