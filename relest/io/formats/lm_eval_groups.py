"""The task groups of an lm-evaluation-harness run, whose results file does not state how it averages them."""

from statistics import fmean

from relest.exceptions import InputError, format_option, quote_text
from relest.io.formats.base import ReaderContext
from relest.io.formats.files import LocalFile
from relest.io.formats.json_records import Record
from relest.io.formats.log_summary import is_close, is_score


def resolve_groups(
    file: LocalFile, context: ReaderContext, summary: Record, task: str, metric: str
) -> tuple[dict[str, str], list[str]]:
    """Return {column: value} of the task or subgroup, if the headline averages those equally; and notes.

    The headline is the group that contains every task of the run.
    """
    sizes = {name: counts["effective"] for name, counts in summary.get("n-samples", {}).items()}
    subtasks, results = summary.get("group_subtasks", {}), summary.get("results", {})
    if context.file_count == 1 or context.options.average_over or task not in sizes:
        return {}, []

    def list_tasks(name: str) -> list[str]:
        return [name] if name in sizes else [leaf for child in subtasks[name] for leaf in list_tasks(child)]

    def pool_tasks(name: str, key: str) -> float:
        tasks = list_tasks(name)
        return fmean([results[leaf][key] for leaf in tasks], [sizes[leaf] for leaf in tasks])

    children = {child for members in subtasks.values() for child in members}
    for group in (name for name in subtasks if name not in children and name not in sizes):
        tasks = list_tasks(group)
        keys = (
            [key for key in results.get(group, {}) if key.startswith(f"{metric},")] if task in tasks else []
        )
        for key in keys:
            if not all(is_score(results[name].get(key)) for name in [group, *tasks]):
                continue
            value = results[group][key]
            if is_close(pool_tasks(group, key), value):
                continue
            difference = f"reports {value:.4g} for the group {quote_text(group)}"
            if set(tasks) != sizes.keys():
                return {}, [
                    f"The run {difference}, which is not the mean over its items. This result pools the "
                    f"items; {format_option('average_over', 'task')} weights the tasks equally."
                ]
            for column, members in (("task", tasks), ("group", subtasks[group])):
                if is_close(fmean(pool_tasks(member, key) for member in members), value):
                    return {column: next(member for member in members if task in list_tasks(member))}, []
            if not (context.options.outcome or context.options.where):
                raise InputError(
                    f"The run of {file.name} {difference}, which is no mean over its items, tasks or "
                    f"subgroups. Pass {format_option('average_over', 'task')}, or "
                    f"{format_option('outcome', metric)} to pool the items.",
                    {"average_over": "task"},
                )
            return {}, [f"The run {difference}, by a weighting that relest cannot reproduce."]
    return {}, []
