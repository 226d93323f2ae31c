"""A notice as HTML, Markdown or plain text, in which users' text stays text."""

import html
import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from finishd.model.escaping import escape_text
from finishd.model.notice import Notice, Part

Form = Literal["html", "markdown", "text"]

# What would mention people, or hide where a link leads, even between backticks in some chats.
_LIVE_IN_CHAT = re.compile(r"@(?=\S)|<(?=[!@#]|\w+:)|\](?=\()")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>~|#&!]")
_LONGEST_NAME = 200


class _Style(NamedTuple):
    plain: Callable[[str], str]
    quoted: Callable[[str], str]
    link: Callable[[str], str]
    bold: str
    paragraph: str
    newline: str


def _backticked(text: str) -> str:
    return f"`{text.replace('`', chr(39)).strip()}`"


_STYLES: dict[Form, _Style] = {
    "html": _Style(
        html.escape,
        lambda text: f"<code>{html.escape(text)}</code>",
        lambda url: f'<a href="{html.escape(url)}">{html.escape(url)}</a>',
        *("<b>{}</b>", "<p>{}</p>", "<br>"),
    ),
    "markdown": _Style(
        lambda text: _MARKDOWN.sub(r"\\\g<0>", text), _backticked, str, "**{}**", "{}\n", "  \n"
    ),
    # Several chats take plain text and still look for markup in it.
    "text": _Style(str, _backticked, str, "{}", "{}\n", "\n"),
}


def render(notice: Notice, form: Form, *, chat: bool) -> tuple[str, str]:
    """The title and the body."""
    style = _STYLES[form]

    def tame(text: str) -> str:
        text = escape_text(text.expandtabs(4))
        return _LIVE_IN_CHAT.sub("\\g<0>\u200b", text) if chat else text

    paragraphs = [list(_lines(each, style, tame, notice.title)) for each in notice.parts]
    paragraphs += [[style.plain(tame(notice.footer))]] if notice.footer else []
    body = "\n".join(style.paragraph.format(style.newline.join(each)) for each in paragraphs)
    return tame(notice.title), body.strip()


def _lines(part: Part, style: _Style, tame: Callable[[str], str], title: str) -> Iterator[str]:
    if not title.endswith(f"] {part.heading}"):
        yield style.bold.format(style.plain(tame(part.heading)))
    yield style.plain(tame(part.summary))
    name = None if f"({part.name})" in title + part.heading else part.name
    rows = (
        ("Name", name and name[:_LONGEST_NAME], style.quoted),
        ("Line", part.line, style.quoted),
        ("In", part.file, style.quoted),
        ("Done", part.done, style.plain),
        ("To do", part.advice, style.plain),
        ("More", part.command, style.quoted),
    )
    for label, text, written in rows:
        if text:
            yield f"{style.bold.format(f'{label}:')} {written(tame(text))}"
    if part.link:
        yield style.link(part.link)
