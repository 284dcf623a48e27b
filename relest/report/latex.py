"""Rendering of a page's tables as a LaTeX fragment, which requires only the booktabs package."""

import re
import unicodedata

from relest.report.blocks import Page, Table, escape_control_characters

_MAX_FLOAT_ROWS = 35  # a float cannot span pages
_MAX_LINE_WIDTH = 64  # characters that fit the text width of the article class

_TEXT_COMMANDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater"}
_MATH_SYMBOLS = {"−": "-", "‖": r"\|", "²": "^2", "Π": r"\Pi", "Σ": r"\Sigma", "×": r"\times", "|": "|"}
_MATH_SYMBOLS |= {"≤": r"\le", "≥": r"\ge", "→": r"\to", "α": r"\alpha", "γ": r"\gamma", "κ": r"\kappa"}
_REPLACEMENTS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # Braces prevent ligatures, and keep [ and * from becoming arguments of a preceding command.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{character: rf"\text{name}{{}}" for character, name in _TEXT_COMMANDS.items()},
    **{character: f"${symbol}$" for character, symbol in _MATH_SYMBOLS.items()},
    "p\u0302": r"$\hat{p}$",
    "–": "--",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
}
# pdfLaTeX stops at a character that it has no glyph for. XeTeX and LuaTeX, which define \Umathcode, do not.
_UNICODE_MACRO = (
    r"\providecommand{\relestchar}[2]{\ifdefined\Umathcode#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname{\fontencoding{T1}\selectfont#1}\else{[U+#2]}\fi\fi}"
)


def escape_latex(text: str) -> str:
    """Escape `text` so that LaTeX typesets it literally."""

    def escape_match(match: re.Match[str]) -> str:
        character = match[0]
        if character in _REPLACEMENTS:
            return _REPLACEMENTS[character]
        return (
            f"{character}{{}}"
            if character.isascii()
            else rf"\relestchar{{{character}}}{{{ord(character):04X}}}"
        )

    text = unicodedata.normalize("NFC", escape_control_characters(text))
    return re.sub(r"p\u0302|([-,])(?=\1)|[^A-Za-z0-9 .,:;()/+=@!?-]", escape_match, text)


def _format_table(table: Table, start: int) -> str:
    rows = table.rows[start : start + _MAX_FLOAT_ROWS]
    columns = "".join("l" if table.is_left_aligned(index) else "r" for index in range(len(table.headers)))
    header, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in (table.headers, *rows))
    lines = [r"\begin{table}[htbp]", r"\centering"]
    if table.width > _MAX_LINE_WIDTH:
        lines.append(r"\scriptsize\setlength{\tabcolsep}{3pt}")
    if table.title:
        lines.append(rf"\caption{{{escape_latex(table.title)}{' (continued)' if start else ''}}}")
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *body]
    lines += [r"\bottomrule", r"\end{tabular}"]
    if table.caption:
        lines.append(rf"\par\smallskip{{\footnotesize {escape_latex(table.caption)}\par}}")
    lines.append(r"\end{table}")
    if len(table.rows) > _MAX_FLOAT_ROWS:  # LaTeX queues a limited number of floats
        lines.append(r"\clearpage")
    return "\n".join(lines)


def render_tables(page: Page) -> str:
    """Render each table as a float, followed by the conclusion and the notes."""
    parts = [
        _format_table(block, start)
        for block in page.blocks
        if isinstance(block, Table)
        for start in range(0, len(block.rows), _MAX_FLOAT_ROWS)
    ]
    conclusion = [page.conclusion.text] if page.conclusion else []
    parts += map(escape_latex, (*conclusion, *(f"Note: {note}" for note in page.notes)))
    body = "\n\n".join(parts)
    macro = f"{_UNICODE_MACRO}\n" if r"\relestchar" in body else ""
    return f"% Requires \\usepackage{{booktabs}}.\n{macro}{body}\n"
