"""Samples a large text file by seeking, which takes a small fraction of the time of a scan."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from relest.io.formats.base import Shard
from relest.io.formats.files import LocalFile
from relest.io.workspace import Workspace

_MAX_SHARDS = 64  # each takes two temporary files
_LINES_PER_SEEK = 4


def sample_lines(
    shards: Sequence[Shard], head_count: int, scattered_count: int, workspace: Workspace
) -> list[list[Shard]]:
    """Return copies of `shards` with their first lines, and copies with lines from random later offsets.

    The counts are totals over the shards. The result is empty unless every row of every shard is one line.
    """
    if len(shards) > _MAX_SHARDS or any(shard.layout.header_line_count is None for shard in shards):
        return []
    total_size = sum(Path(shard.path).stat().st_size for shard in shards)
    generator = np.random.default_rng(0)
    heads, scattered = [], []
    for shard in shards:
        size = Path(shard.path).stat().st_size
        with Path(shard.path).open("rb", buffering=1024) as stream:
            header = list(islice(stream, shard.layout.header_line_count))
            head = list(islice(stream, head_count // len(shards)))
            if shard.layout.has_multiline_rows(head):
                return []
            lines: list[bytes] = []
            position = stream.tell()
            # One offset in each of equal strata, so that no long run of rows is missed by chance.
            seek_count = scattered_count * size // total_size // _LINES_PER_SEEK + 1
            fractions = (np.arange(seek_count) + generator.random(seek_count)) / seek_count
            for offset in (position + fractions * (size - position)).astype(np.int64).tolist():
                if offset >= position:  # no line is sampled twice
                    stream.seek(offset)
                    lines += islice(stream, 1, 1 + _LINES_PER_SEEK)  # the first line is partial
                    position = stream.tell()
        heads.append(_write_shard(shard, header + head, workspace.create_temp_path()))
        scattered.append(_write_shard(shard, header + lines, workspace.create_temp_path()))
    return [heads, scattered]


def _write_shard(shard: Shard, lines: list[bytes], path: Path) -> Shard:
    path.write_bytes(b"".join(lines))
    source_sql = LocalFile(shard.name, path).sql_path
    return replace(
        shard, source_sql=source_sql, path=str(path), estimated_row_count=len(lines), open_fallback=None
    )
