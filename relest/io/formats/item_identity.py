"""Identifies the items of evaluation logs by content, because a tool's ids may be only positions."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

ItemId = int | str


def hash_content(value: object) -> str:
    """Return a digest of a JSON value that is independent of its key order."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def resolve_choice(target: Any, choices: Any) -> Any:
    """Return the element of `choices` that `target` denotes, as in 1, B or (B); otherwise `target`."""
    if not isinstance(choices, list):
        return target
    by_label = {str(index): choice for index, choice in enumerate(choices)}
    by_label |= zip(ascii_uppercase, choices, strict=False)
    return by_label.get(str(target).strip("() "), target)


@dataclass
class ItemRegistry:
    """The items of the inputs that were read so far. A later input adopts their ids."""

    # By task: the content hash of each id, in the earlier inputs and in the current one.
    _earlier: dict[str, dict[ItemId, str]] = field(default_factory=dict)
    _current: dict[str, dict[ItemId, str]] = field(default_factory=dict)
    _indices: dict[object, dict[object, int]] = field(default_factory=dict)

    def finish_input(self) -> None:
        """Make the current input's items available to the next input."""
        for task, contents in self._current.items():
            self._earlier[task] = contents | self._earlier.get(task, {})
        self._current = {}

    def assign_index(self, scope: object, key: object) -> int:
        """Number the distinct values of `key` within `scope`, from 0, over all inputs."""
        indices = self._indices.setdefault(scope, {})
        return indices.setdefault(key, len(indices))

    def align_ids(
        self, task: str, contents: Mapping[ItemId, str], *, are_positional: bool
    ) -> dict[ItemId, ItemId]:
        """Return the ids of `contents` to replace, so that equal ids have equal content in all inputs."""
        earlier = self._earlier.get(task, {})
        earlier_groups, groups = _group_by_content(earlier), _group_by_content(contents)
        aligned: dict[ItemId, ItemId] = {}
        for content, ids in groups.items():
            candidates = earlier_groups.get(content, [])
            # Content that all items share does not identify any of them.
            if are_positional and len(groups) > 1:
                if len(candidates) != len(ids):
                    shared_ids = set(ids) & set(candidates)
                    candidates = [item_id for item_id in candidates if item_id not in shared_ids]
                    aligned |= {item_id: item_id for item_id in shared_ids}
                aligned |= zip([key for key in ids if key not in aligned], candidates, strict=False)
            else:
                aligned |= {item_id: item_id for item_id in set(ids) & set(candidates)}
        for item_id, content in contents.items():
            unused_id = f"{item_id} (different content, {content[:6]})" if item_id in earlier else item_id
            self._current.setdefault(task, {})[aligned.setdefault(item_id, unused_id)] = content
        return {item_id: new_id for item_id, new_id in aligned.items() if new_id != item_id}


def _group_by_content(contents: Mapping[ItemId, str]) -> dict[str, list[ItemId]]:
    groups: dict[str, list[ItemId]] = {}
    for item_id in sorted(contents, key=lambda item_id: (len(str(item_id)), str(item_id))):
        groups.setdefault(contents[item_id], []).append(item_id)
    return groups
