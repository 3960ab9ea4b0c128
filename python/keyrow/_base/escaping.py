"""Users' text in messages: it cannot move a terminal's cursor, and it cannot flood the screen."""


def escaped(text: str) -> str:
    """Line feeds stay. Whatever else does not print is written as Python would, such as `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def shortened(text: str, max_length: int = 60) -> str:
    """One line, with both ends of the text, since long names tend to differ at one of them."""
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}...{text[-(max_length // 2) :]}"
    return escaped(text).replace("\n", "\\n")
